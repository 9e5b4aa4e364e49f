//! A Llama-style model of 1.1 billion parameters with an untied head, on 4 x 2048 tokens.

use burn::nn::{
    Embedding, EmbeddingConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig, RotaryEncoding,
    RotaryEncodingConfig, SwiGlu, SwiGluConfig,
};
use burn::optim::AdamWConfig;
use burn::prelude::*;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;

use super::data::predict;
use super::decoder::INIT;
use super::job::{Job, PLAIN, Size, Training};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct LlamaConfig {
    vocabulary: usize,
    context: usize,
    width: usize,
    hidden: usize,
    heads: usize,
    key_heads: usize,
    layers: usize,
}

impl LlamaConfig {
    const BILLION: Self = Self {
        vocabulary: 32_000,
        context: 2048,
        width: 2048,
        hidden: 8192,
        heads: 32,
        key_heads: 8,
        layers: 16,
    };

    /// Stock Burn has no grouped queries, but broadcasts one head.
    const SMALL: Self = Self {
        vocabulary: 256,
        context: 48,
        width: 128,
        hidden: 256,
        heads: 4,
        key_heads: 1,
        layers: 2,
    };

    fn init(self, device: &Device) -> Llama {
        let (width, head) = (self.width, self.width / self.heads);
        let linear = |inputs, outputs| {
            LinearConfig::new(inputs, outputs).with_bias(false).with_initializer(INIT).init(device)
        };
        let norm = || RmsNormConfig::new(width).init(device);
        let block = |_| Block {
            attention_norm: norm(),
            query: linear(width, width),
            key: linear(width, self.key_heads * head),
            value: linear(width, self.key_heads * head),
            projection: linear(width, width),
            mlp_norm: norm(),
            gated: SwiGluConfig::new(width, self.hidden).with_initializer(INIT).init(device),
            down: linear(self.hidden, width),
        };
        Llama {
            tokens: EmbeddingConfig::new(self.vocabulary, width)
                .with_initializer(INIT)
                .init(device),
            rotary: RotaryEncodingConfig::new(self.context, head).init(device),
            blocks: (0..self.layers).map(block).collect(),
            norm: norm(),
            head: linear(width, self.vocabulary),
            head_width: head,
        }
    }
}

#[derive(Module, Debug)]
struct Block {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    projection: Linear,
    mlp_norm: RmsNorm,
    gated: SwiGlu,
    down: Linear,
}

#[derive(Module, Debug)]
struct Llama {
    tokens: Embedding,
    rotary: RotaryEncoding,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Linear,
    head_width: usize,
}

impl Llama {
    fn logits(&self, tokens: Tensor<2, Int>) -> Tensor<2> {
        let mut x = self.tokens.forward(tokens);
        let [batch, length, width] = x.dims();
        for block in &self.blocks {
            let normed = block.attention_norm.forward(x.clone());
            let heads = |linear: &Linear| {
                let projected = linear.forward(normed.clone());
                let count = projected.dims()[2] / self.head_width;
                projected.reshape([batch, length, count, self.head_width]).swap_dims(1, 2)
            };
            let (queries, keys) =
                (self.rotary.forward(heads(&block.query)), self.rotary.forward(heads(&block.key)));
            let y = attention(
                queries,
                keys,
                heads(&block.value),
                None,
                None,
                AttentionModuleOptions { is_causal: true, ..Default::default() },
            );
            x = x + block.projection.forward(y.swap_dims(1, 2).reshape([batch, length, width]));
            x = x.clone() + block.down.forward(block.gated.forward(block.mlp_norm.forward(x)));
        }
        self.head.forward(self.norm.forward(x)).flatten(0, 1)
    }
}

pub fn train(size: Size) -> Box<dyn Job> {
    let (config, batch) = size.pick((LlamaConfig::BILLION, 4), (LlamaConfig::SMALL, 2));
    let task = move |device: &Device| {
        predict([batch, config.context], config.vocabulary, device, Llama::logits)
    };
    Training { optimizer: || AdamWConfig::new().init(), ..PLAIN }
        .on_data(move |device| config.init(device), task)
}
