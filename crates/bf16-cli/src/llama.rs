//! A Llama-style model in plain Burn: RMS norm, SwiGLU, rotary encoding and grouped queries.

use burn::nn::{
    Embedding, EmbeddingConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig, RotaryEncoding,
    RotaryEncodingConfig, SwiGlu, SwiGluConfig,
};
use burn::prelude::*;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;

use crate::gpt::{INITIALIZER, LanguageModel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LlamaConfig {
    pub vocabulary: usize,
    pub context: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub layers: usize,
}

impl LlamaConfig {
    /// 1.1 billion parameters.
    pub const BILLION: Self = Self {
        vocabulary: 32_000,
        context: 2048,
        width: 2048,
        hidden: 8192,
        heads: 32,
        key_heads: 8,
        layers: 16,
    };

    pub fn init(self, device: &Device) -> Llama {
        let (width, head) = (self.width, self.width / self.heads);
        let linear = |inputs, outputs| {
            LinearConfig::new(inputs, outputs)
                .with_bias(false)
                .with_initializer(INITIALIZER)
                .init(device)
        };
        let norm = || RmsNormConfig::new(width).init(device);
        let block = |_| Block {
            attention_norm: norm(),
            query: linear(width, width),
            key: linear(width, self.key_heads * head),
            value: linear(width, self.key_heads * head),
            projection: linear(width, width),
            mlp_norm: norm(),
            gated: SwiGluConfig::new(width, self.hidden).with_initializer(INITIALIZER).init(device),
            down: linear(self.hidden, width),
        };
        Llama {
            tokens: EmbeddingConfig::new(self.vocabulary, width)
                .with_initializer(INITIALIZER)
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
pub struct Block {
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
pub struct Llama {
    tokens: Embedding,
    rotary: RotaryEncoding,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Linear,
    head_width: usize,
}

impl LanguageModel for Llama {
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
