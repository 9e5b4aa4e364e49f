//! Four layers of 16 experts with top-2 routing and a balancing loss, on 8 x 1024 tokens. No token is dropped.

use burn::module::Param;
use burn::nn::*;
use burn::prelude::*;
use burn::tensor::{IndexingUpdateOp::Add, activation::silu, activation::softmax};

use super::data::batch;
use super::decoder::*;
use super::job::{Job, PLAIN, Size};

const EXPERTS: usize = 16;

#[derive(Clone, Copy)]
pub enum Routing {
    /// As Mixtral in `transformers`: each expert looks for its tokens.
    Masks,
    /// One sort of the choices for all experts.
    Sorted,
    /// The same on stacked weights, with `grouped_matmul`, so that the host reads nothing.
    Grouped,
}

#[derive(Module, Debug)]
struct Layer {
    norm1: RmsNorm,
    attention: Attention,
    norm2: RmsNorm,
    router: Linear,
    /// It has one of the two.
    experts: Vec<Mlp>,
    stacked: Option<Stacked>,
}

/// The weights of all experts, as `[expert, inputs, outputs]`.
#[derive(Module, Debug)]
struct Stacked {
    gate: Param<Tensor<3>>,
    up: Param<Tensor<3>>,
    down: Param<Tensor<3>>,
}

impl Stacked {
    fn new(Sizes { width, hidden, .. }: Sizes, device: &Device) -> Self {
        let weights = |inputs, outputs| INIT.init([EXPERTS, inputs, outputs], device);
        Self {
            gate: weights(width, hidden),
            up: weights(width, hidden),
            down: weights(hidden, width),
        }
    }

    fn forward(&self, rows: Tensor<2>, ends: Tensor<1, Int>) -> Tensor<2> {
        let product = |rows, weights: &Param<Tensor<3>>| {
            bf16_burn::grouped_matmul(rows, weights.val(), ends.clone())
        };
        product(silu(product(rows.clone(), &self.gate)) * product(rows, &self.up), &self.down)
    }
}

#[derive(Module, Debug)]
struct Moe {
    tokens: Embedding,
    rotary: RotaryEncoding,
    layers: Vec<Layer>,
    norm: RmsNorm,
}

impl Layer {
    /// The experts' sum, and the balancing loss.
    fn mix(&self, x: Tensor<2>, routing: Routing) -> (Tensor<2>, Tensor<1>) {
        let (slots, device) = (2 * x.dims()[0], x.device());
        let probabilities = softmax(self.router.forward(x.clone()), 1);
        let (weights, choices) = probabilities.clone().topk_with_indices(2, 1);
        let (weights, choices) =
            ((weights.clone() / weights.sum_dim(1)).reshape([slots, 1]), choices.reshape([slots]));
        let (mut sum, mut counts) = (x.zeros_like(), [0; EXPERTS]);
        match routing {
            Routing::Masks => {
                for (index, expert) in self.experts.iter().enumerate() {
                    let found = choices.clone().equal_elem(index as i32).argwhere();
                    counts[index] = found.dims()[0];
                    if counts[index] > 0 {
                        let found = found.squeeze_dim::<1>(1);
                        let rows = found.clone() / 2;
                        let y = expert.forward(x.clone().select(0, rows.clone()))
                            * weights.clone().select(0, found);
                        sum = sum.select_assign(0, rows, y, Add);
                    }
                }
            }
            Routing::Sorted => {
                choices.to_data().iter::<i32>().for_each(|expert| counts[expert as usize] += 1);
                let order = choices.argsort(0);
                let rows = order.clone() / 2;
                let (sorted, mut start, mut outputs) = (x.select(0, rows.clone()), 0, vec![]);
                for (expert, count) in
                    self.experts.iter().zip(counts).filter(|(_, count)| *count > 0)
                {
                    outputs.push(expert.forward(sorted.clone().narrow(0, start, count)));
                    start += count;
                }
                sum = sum.select_assign(
                    0,
                    rows,
                    Tensor::cat(outputs, 0) * weights.select(0, order),
                    Add,
                );
            }
            Routing::Grouped => {
                let experts = Tensor::<1, Int>::arange(0..EXPERTS as i64, &device).unsqueeze::<2>();
                let counts = choices.clone().unsqueeze_dim::<2>(1).equal(experts).int().sum_dim(0);
                let order = choices.argsort(0);
                let (rows, stacked) =
                    (order.clone() / 2, self.stacked.as_ref().expect("it is grouped"));
                let y = stacked
                    .forward(x.select(0, rows.clone()), counts.clone().flatten(0, 1).cumsum(0));
                let load = counts.float() * (EXPERTS as f32 / slots as f32);
                let sum = sum.select_assign(0, rows, y * weights.select(0, order), Add);
                return (sum, (probabilities.mean_dim(0) * load).sum());
            }
        }
        let load = Tensor::<2>::from_floats(
            [counts.map(|count| (count * EXPERTS) as f32 / slots as f32)],
            &device,
        );
        (sum, (probabilities.mean_dim(0) * load).sum())
    }
}

pub fn train(size: Size, routing: Routing) -> Box<dyn Job> {
    let sizes = size.pick(
        Sizes {
            vocab: 32768,
            width: 1024,
            hidden: 2048,
            heads: 16,
            kv_heads: 4,
            head: 64,
            layers: size.layers(4),
        },
        TINY,
    );
    let [b, t] = size.pick([8, 1024], [2, 48]);
    let is_grouped = matches!(routing, Routing::Grouped);
    let build = move |device: &Device| {
        let norm = || RmsNormConfig::new(sizes.width).init(device);
        let layer = |_| Layer {
            norm1: norm(),
            attention: Attention::new(sizes, device),
            norm2: norm(),
            router: linear(sizes.width, EXPERTS, device),
            experts: (0..EXPERTS)
                .filter(|_| !is_grouped)
                .map(|_| Mlp::new(sizes, device))
                .collect(),
            stacked: is_grouped.then(|| Stacked::new(sizes, device)),
        };
        Moe {
            tokens: EmbeddingConfig::new(sizes.vocab, sizes.width)
                .with_initializer(INIT)
                .init(device),
            rotary: RotaryEncodingConfig::new(t, sizes.head).init(device),
            layers: (0..sizes.layers).map(layer).collect(),
            norm: norm(),
        }
    };
    PLAIN.of(build, move |model, device| {
        let (inputs, targets) = batch([b, t], sizes.vocab, device);
        let (mut x, mut balance) = (model.tokens.forward(inputs), Tensor::zeros([1], device));
        for layer in &model.layers {
            x = x.clone()
                + layer.attention.forward(
                    layer.norm1.forward(x),
                    |x| model.rotary.forward(x),
                    |qkv| by_module(qkv, None),
                );
            let (mixed, imbalance) =
                layer.mix(layer.norm2.forward(x.clone()).flatten(0, 1), routing);
            (x, balance) = (x + mixed.reshape([b, t, sizes.width]), balance + imbalance);
        }
        tied_loss(model.norm.forward(x), &model.tokens, targets) + balance * 0.01
    })
}
