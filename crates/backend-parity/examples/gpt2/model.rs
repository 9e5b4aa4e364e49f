//! GPT-2 in plain Burn, read from and written to the files of `transformers`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::prelude::*;
use burn::store::{FloatCastAdapter, ModuleSnapshot, SafetensorsStore};
use burn::tensor::DType;
use burn::tensor::activation::gelu_approximate;
use burn::tensor::module::{attention, linear};
use burn::tensor::ops::AttentionModuleOptions;
use serde::Deserialize;

/// The part of `config.json` that shapes the model.
#[derive(Deserialize)]
pub struct Gpt2Config {
    model_type: String,
    activation_function: String,
    vocab_size: usize,
    pub n_positions: usize,
    n_embd: usize,
    n_head: usize,
    n_layer: usize,
    n_inner: Option<usize>,
    layer_norm_epsilon: f64,
    tie_word_embeddings: Option<bool>,
    scale_attn_weights: Option<bool>,
    scale_attn_by_inverse_layer_idx: Option<bool>,
}

impl Gpt2Config {
    pub fn parse(json: &[u8]) -> Result<Self> {
        const WAY_OUT: &str =
            "this example runs only the original GPT-2: try openai-community/gpt2";
        let config: Self = serde_json::from_slice(json).context(WAY_OUT)?;
        let is_original = (&*config.model_type, &*config.activation_function)
            == ("gpt2", "gelu_new")
            && config.tie_word_embeddings.unwrap_or(true)
            && config.scale_attn_weights.unwrap_or(true)
            && !config.scale_attn_by_inverse_layer_idx.unwrap_or(false);
        ensure!(is_original, WAY_OUT);
        Ok(config)
    }
}

// The fields have the names of the checkpoint's tensors.

#[derive(Module, Debug)]
pub struct Gpt2 {
    wte: Embedding,
    wpe: Embedding,
    h: Vec<Block>,
    ln_f: LayerNorm,
    heads: usize,
}

#[derive(Module, Debug)]
struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: Mlp,
}

#[derive(Module, Debug)]
struct Attention {
    c_attn: Linear,
    c_proj: Linear,
}

#[derive(Module, Debug)]
struct Mlp {
    c_fc: Linear,
    c_proj: Linear,
}

impl Gpt2 {
    /// GPT-2 keeps a weight as `[inputs, outputs]`, as Burn does, so nothing is transposed.
    pub fn load(config: &Gpt2Config, weights: &Path, device: &Device) -> Result<Self> {
        let (width, inner) = (config.n_embd, config.n_inner.unwrap_or(4 * config.n_embd));
        let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
        let norm =
            || LayerNormConfig::new(width).with_epsilon(config.layer_norm_epsilon).init(device);
        let block = |_| Block {
            ln_1: norm(),
            attn: Attention { c_attn: linear(width, 3 * width), c_proj: linear(width, width) },
            ln_2: norm(),
            mlp: Mlp { c_fc: linear(width, inner), c_proj: linear(inner, width) },
        };
        let mut model = Self {
            wte: EmbeddingConfig::new(config.vocab_size, width).init(device),
            wpe: EmbeddingConfig::new(config.n_positions, width).init(device),
            h: (0..config.n_layer).map(block).collect(),
            ln_f: norm(),
            heads: config.n_head,
        };
        // Without the adapter, each tensor would keep the type that it was stored in.
        let mut store = SafetensorsStore::from_file(weights)
            .with_from_adapter(FloatCastAdapter::to(device.settings().float_dtype.into()))
            .with_key_remapping(r"^transformer\.", "")
            .with_key_remapping(r"(ln_.)\.weight$", "$1.gamma")
            .with_key_remapping(r"(ln_.)\.bias$", "$1.beta");
        model
            .load_from(&mut store)
            .with_context(|| format!("cannot load {}", weights.display()))?;
        Ok(model)
    }

    /// In f32, as the published file is.
    pub fn save(&self, weights: &Path) -> Result<()> {
        let mut store = SafetensorsStore::from_file(weights)
            .with_to_adapter(FloatCastAdapter::to(DType::F32))
            .with_key_remapping(r"\.gamma$", ".weight")
            .with_key_remapping(r"\.beta$", ".bias")
            .metadata("format", "pt");
        self.save_into(&mut store).with_context(|| format!("cannot write {}", weights.display()))
    }

    /// From `[batch, length]` tokens to `[batch * length, vocabulary]` logits.
    pub fn logits(&self, tokens: Tensor<2, Int>) -> Tensor<2> {
        let [batch, length] = tokens.dims();
        let positions = Tensor::<1, Int>::arange(0..length as i64, &tokens.device()).unsqueeze();
        let mut x = self.wte.forward(tokens) + self.wpe.forward(positions);
        let width = x.dims()[2];
        for Block { ln_1, attn, ln_2, mlp } in &self.h {
            let qkv = attn.c_attn.forward(ln_1.forward(x.clone()));
            let [q, k, v] = [0, 1, 2].map(|part| {
                let part = qkv.clone().narrow(2, part * width, width);
                part.reshape([batch, length, self.heads, width / self.heads]).swap_dims(1, 2)
            });
            let causal = AttentionModuleOptions { is_causal: true, ..Default::default() };
            let y = attention(q, k, v, None, None, causal).swap_dims(1, 2);
            x = x + attn.c_proj.forward(y.reshape([batch, length, width]));
            x = x.clone() + mlp.c_proj.forward(gelu_approximate(mlp.c_fc.forward(ln_2.forward(x))));
        }
        linear(self.ln_f.forward(x).flatten::<2>(0, 1), self.wte.weight.val().transpose(), None)
    }
}
