//! A Llama made of Burn's own layers, with a tied head. The caller says how to attend.

use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::*;
use burn::prelude::*;
use burn::tensor::{activation::softmax, module::attention, ops::AttentionModuleOptions};

use super::data::batch;
use super::job::Size;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub vocab: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head: usize,
    pub layers: usize,
}

pub const TINY: Sizes =
    Sizes { vocab: 512, width: 192, hidden: 256, heads: 6, kv_heads: 2, head: 64, layers: 2 };

pub const INIT: Initializer = Initializer::Normal { mean: 0.0, std: 0.02 };

/// SmolLM2-360M, which has 32 layers.
pub fn smol(size: Size, layers: usize) -> Sizes {
    size.pick(
        Sizes {
            vocab: 49152,
            width: 960,
            hidden: 2560,
            heads: 15,
            kv_heads: 5,
            head: 64,
            layers: size.layers(layers),
        },
        TINY,
    )
}

pub fn linear(inputs: usize, outputs: usize, device: &Device) -> Linear {
    LinearConfig::new(inputs, outputs).with_bias(false).with_initializer(INIT).init(device)
}

#[derive(Module, Debug)]
pub struct Attention {
    pub q: Linear,
    pub k: Linear,
    pub v: Linear,
    pub o: Linear,
    head: usize,
}

impl Attention {
    pub fn new(Sizes { width, heads, kv_heads, head, .. }: Sizes, device: &Device) -> Self {
        let [q, k, v] =
            [heads, kv_heads, kv_heads].map(|count| linear(width, count * head, device));
        Self { q, k, v, o: linear(heads * head, width, device), head }
    }

    pub fn split(&self, x: Tensor<3>) -> Tensor<4> {
        let [b, t, width] = x.dims();
        x.reshape([b, t, width / self.head, self.head]).swap_dims(1, 2)
    }

    pub fn forward(
        &self,
        x: Tensor<3>,
        rotate: impl Fn(Tensor<4>) -> Tensor<4>,
        attend: impl FnOnce([Tensor<4>; 3]) -> Tensor<4>,
    ) -> Tensor<3> {
        let [q, k, v] =
            [&self.q, &self.k, &self.v].map(|projection| self.split(projection.forward(x.clone())));
        self.o.forward(attend([rotate(q), rotate(k), v]).swap_dims(1, 2).flatten(2, 3))
    }
}

/// Causal attention as llama-burn spells it.
pub fn by_scores([q, k, v]: [Tensor<4>; 3]) -> Tensor<4> {
    let ([b, heads, new, head], [_, kv_heads, all, _]) = (q.dims(), k.dims());
    let repeat = |x: Tensor<4>| {
        x.unsqueeze_dim::<5>(2)
            .expand([b, kv_heads, heads / kv_heads, all, head])
            .reshape([b, heads, all, head])
    };
    let mut scores = q.matmul(repeat(k).swap_dims(2, 3)) / (head as f32).sqrt();
    if new > 1 {
        let future = Tensor::<2, Bool>::tril_mask([new, all], (all - new) as i64, &scores.device());
        scores = scores.mask_fill(future.unsqueeze(), f32::NEG_INFINITY);
    }
    softmax(scores, 3).matmul(repeat(v))
}

/// Causal attention by `module::attention`. Only the library's takes grouped heads.
pub fn by_module([q, k, v]: [Tensor<4>; 3], mask: Option<Tensor<4, Bool>>) -> Tensor<4> {
    let ([b, heads, new, head], [_, kv_heads, all, _]) = (q.dims(), k.dims());
    let is_stock = q.device().without_autodiff() == Device::flex();
    let repeat = |x: Tensor<4>| match is_stock {
        true => {
            x.unsqueeze_dim::<5>(2).repeat_dim(2, heads / kv_heads).reshape([b, heads, all, head])
        }
        false => x,
    };
    let mask = mask.map(|mask| mask.expand([b, heads, new, all]));
    attention(
        q,
        repeat(k),
        repeat(v),
        mask,
        None,
        AttentionModuleOptions { is_causal: new > 1, ..Default::default() },
    )
}

#[derive(Module, Debug)]
pub struct Mlp {
    pub gated: SwiGlu,
    pub down: Linear,
}

impl Mlp {
    pub fn new(Sizes { width, hidden, .. }: Sizes, device: &Device) -> Self {
        Self {
            gated: SwiGluConfig::new(width, hidden).with_initializer(INIT).init(device),
            down: linear(hidden, width, device),
        }
    }

    pub fn forward<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        self.down.forward(self.gated.forward(x))
    }
}

#[derive(Module, Debug)]
pub struct Block {
    pub norm1: RmsNorm,
    pub attention: Attention,
    pub norm2: RmsNorm,
    pub mlp: Mlp,
}

impl Block {
    pub fn forward(
        &self,
        x: Tensor<3>,
        rotate: impl Fn(Tensor<4>) -> Tensor<4>,
        attend: impl FnOnce([Tensor<4>; 3]) -> Tensor<4>,
    ) -> Tensor<3> {
        let x = x.clone() + self.attention.forward(self.norm1.forward(x), rotate, attend);
        x.clone() + self.mlp.forward(self.norm2.forward(x))
    }
}

#[derive(Module, Debug)]
pub struct Decoder {
    pub tokens: Embedding,
    pub rotary: RotaryEncoding,
    pub blocks: Vec<Block>,
    pub norm: RmsNorm,
}

impl Decoder {
    pub fn new(sizes: Sizes, device: &Device) -> Self {
        let norm = || RmsNormConfig::new(sizes.width).init(device);
        let block = |_| Block {
            norm1: norm(),
            attention: Attention::new(sizes, device),
            norm2: norm(),
            mlp: Mlp::new(sizes, device),
        };
        Self {
            tokens: EmbeddingConfig::new(sizes.vocab, sizes.width)
                .with_initializer(INIT)
                .init(device),
            rotary: RotaryEncodingConfig::new(8192, sizes.head).init(device),
            blocks: (0..sizes.layers).map(block).collect(),
            norm: norm(),
        }
    }

    pub fn hidden(
        &self,
        tokens: Tensor<2, Int>,
        start: usize,
        mut attend: impl FnMut(usize, [Tensor<4>; 3]) -> Tensor<4>,
    ) -> Tensor<3> {
        let mut x = self.tokens.forward(tokens);
        for (layer, block) in self.blocks.iter().enumerate() {
            x = block.forward(x, |x| self.rotary.apply(x, start), |qkv| attend(layer, qkv));
        }
        self.norm.forward(x)
    }

    pub fn loss(
        &self,
        shape: [usize; 2],
        device: &Device,
        attend: impl Fn([Tensor<4>; 3]) -> Tensor<4>,
    ) -> Tensor<1> {
        let (inputs, targets) = batch(shape, self.tokens.weight.dims()[0], device);
        tied_loss(self.hidden(inputs, 0, |_, qkv| attend(qkv)), &self.tokens, targets)
    }
}

pub fn tied_logits(x: Tensor<3>, tokens: &Embedding) -> Tensor<2> {
    x.matmul(tokens.weight.val().transpose().unsqueeze()).flatten(0, 1)
}

pub fn tied_loss(x: Tensor<3>, tokens: &Embedding, targets: Tensor<1, Int>) -> Tensor<1> {
    CrossEntropyLossConfig::new().init(&x.device()).forward(tied_logits(x, tokens), targets)
}
