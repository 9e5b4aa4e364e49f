//! Greedy generation by SmolLM2-360M, with a cache of keys and values kept as llama-burn keeps it. A step makes one token.

use burn::prelude::*;

use super::data::batch;
use super::decoder::*;
use super::job::{Compared, Job, Size, Steps};

#[derive(Clone)]
struct Generation {
    cache: Vec<[Tensor<4>; 2]>,
    length: usize,
    fused: bool,
}

impl Generation {
    fn new(sizes: Sizes, b: usize, fused: bool, device: &Device) -> Self {
        let empty = || Tensor::zeros([b, sizes.kv_heads, 1024, sizes.head], device);
        Self { cache: (0..sizes.layers).map(|_| [empty(), empty()]).collect(), length: 0, fused }
    }

    fn logits(&mut self, model: &Decoder, tokens: Tensor<2, Int>) -> Tensor<2> {
        let (start, new) = (self.length, tokens.dims()[1]);
        self.length += new;
        let x = model.hidden(tokens, start, |layer, [q, k, v]| {
            let [k, v] = [(0, k), (1, v)].map(|(index, x)| {
                let stored = &mut self.cache[layer][index];
                *stored = stored.clone().slice_assign(s![.., .., start..start + new], x);
                stored.clone().narrow(2, 0, start + new)
            });
            if self.fused { by_module([q, k, v], None) } else { by_scores([q, k, v]) }
        });
        tied_logits(x.narrow(1, new - 1, 1), &model.tokens)
    }
}

struct Generate {
    sizes: Sizes,
    batch: usize,
    prompt: usize,
    fused: bool,
}

pub fn generate(size: Size, batch: usize, fused: bool) -> Box<dyn Job> {
    Box::new(Generate { sizes: smol(size, 32), batch, prompt: size.pick(256, 21), fused })
}

impl Generate {
    fn begin(&self, device: &Device) -> (Generation, Tensor<2, Int>) {
        let prompt = batch([self.batch, self.prompt], self.sizes.vocab, device).0;
        (Generation::new(self.sizes, self.batch, self.fused, device), prompt)
    }
}

impl Job for Generate {
    /// In place of a loss, a step returns its first token.
    fn start(&self, device: &Device) -> Steps<'_> {
        let (model, (mut generation, mut tokens)) =
            (Decoder::new(self.sizes, device), self.begin(device));
        let parameters = model.num_params();
        let step = move || {
            tokens = generation.logits(&model, tokens.clone()).argmax(1);
            // The host looks for a stop token.
            tokens.to_data().iter().next().expect("a token")
        };
        Steps { step: Box::new(step), count: 36, parameters }
    }

    /// It has no gradients, so this is of the logits that follow from the cache.
    fn compare(&self, device: &Device, seed: u64) -> Vec<Compared> {
        let cpu = Device::flex();
        cpu.seed(seed);
        let reference = Decoder::new(self.sizes, &cpu);
        let model = Decoder::new(self.sizes, device).load_record(reference.clone().into_record());
        let ((mut whole, prompt), (mut cached, tokens)) = (self.begin(&cpu), self.begin(device));
        cached.logits(&model, tokens.clone().narrow(1, 0, self.prompt - 1));
        let logits = [
            cached.logits(&model, tokens.narrow(1, self.prompt - 1, 1)),
            whole.logits(&reference, prompt),
        ];
        let [actual, expected] =
            logits.map(|logits| logits.into_data().iter().collect::<Vec<f32>>());
        vec![Compared { weights: model.tokens.weight.val().into_data(), expected, actual }]
    }
}
