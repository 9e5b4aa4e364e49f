//! Large outputs of norms and activations are not kept between the passes.

use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig};
use burn::optim::GradientsParams;
use burn::tensor::activation::silu;

use crate::support::*;

const SHAPE: [usize; 3] = [8, 1024, 128];
const HIDDEN: usize = 64;

#[derive(Module, Debug)]
struct Model {
    first: LayerNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
    last: RmsNorm,
    head: Linear,
}

impl Model {
    fn new(device: &Device) -> Self {
        let (width, linear) = (SHAPE[2], |i, o| LinearConfig::new(i, o).init(device));
        let mut first = LayerNormConfig::new(width).init(device);
        let random = |seed| upload(&normal(&[width], seed, half()), DType::F32, device);
        first.gamma = first.gamma.map(|_| random(2).require_grad());
        first.beta = first.beta.map(|beta| beta.map(|_| random(3).require_grad()));
        Self {
            first,
            gate: linear(width, HIDDEN),
            up: linear(width, HIDDEN),
            down: linear(HIDDEN, width),
            last: RmsNormConfig::new(width).init(device),
            head: linear(width, 8),
        }
    }

    /// The gradients, with `between` called between the passes.
    fn gradients(&self, x: Tensor<3>, between: impl FnOnce()) -> GradientsParams {
        let y = self.first.forward(x.clone());
        let hidden = silu(self.gate.forward(y.clone())) * self.up.forward(y);
        let x = x + self.down.forward(hidden);
        let loss = self.head.forward(self.last.forward(x)).square().sum();
        between();
        GradientsParams::from_grads(loss.backward(), self)
    }
}

#[derive(Module, Debug)]
struct Chunked {
    both: Linear,
    down: Linear,
}

fn gate_of_chunks(device: &Device) {
    let models = twins(device, |device| Chunked {
        both: LinearConfig::new(24, 256).init(device),
        down: LinearConfig::new(128, 24).init(device),
    });
    let [x, dy] = [1, 2].map(|seed| normal(&[3, 1400, 24], seed, half()));
    let [expected, actual] = models.map(|model| {
        let (device, dtype) = (model.down.weight.device(), model.down.weight.dtype());
        let x = upload::<3>(&x, dtype, &device).require_grad();
        let [gate, up] = model.both.forward(x.clone()).chunk(2, 2).try_into().unwrap();
        let y = model.down.forward(silu(gate) * up);
        let gradients = (y.clone() * upload(&dy, dtype, &device)).sum().backward();
        let mut all = vec![gradient_of(&x, &gradients), download(y)];
        all.extend(per_parameter(&model, Some(&GradientsParams::from_grads(gradients, &model))));
        all
    });
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let error = relative_l2(actual, expected);
        assert!(error < 0.01, "result {index} is off by {error}");
    }
    assert_eq!(report().ran("epilogue"), 2, "{}", report());
}

#[test]
fn a_gate_of_two_chunks_is_an_epilogue_in_both_passes() {
    under_mixed(gate_of_chunks);
}

#[test]
fn it_is_one_with_half_tensors_too() {
    isolated(|| gate_of_chunks(&device()));
}

#[test]
fn the_backward_kernels_store_them_again_for_the_gradients_of_the_weights() {
    under_mixed(|device| {
        let [theirs, ours] = twins(device, Model::new);
        let values = normal(&SHAPE, 1, half());
        let input = |model: &Model| upload(&values, DType::F32, &model.head.weight.device());
        let expected = per_parameter(&theirs, Some(&theirs.gradients(input(&theirs), || {})));

        let in_use = || bytes_in_use(device) as usize;
        let (x, launches) = (input(&ours), || report().ops["elementwise"].ran);
        let (before, mut between) = (in_use(), (0, 0));
        let actual = ours.gradients(x.clone(), || between = (in_use() - before, launches()));
        device.sync().unwrap();
        // They are the loss's gradient, and the gate's output from the stored SiLU. Neither norm has one.
        assert_eq!(launches() - between.1, 2);
        let actual = per_parameter(&ours, Some(&actual));
        for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let error = relative_l2(actual, expected);
            assert!(error < 0.01, "gradient {index} is off by {error}");
        }
        // The second norm's input, the two halves that the gate reads, and SiLU, which `sync` stores.
        let rows = SHAPE[0] * SHAPE[1];
        let kept = rows * (4 * SHAPE[2] + 2 * 2 * HIDDEN + 4 * HIDDEN);
        assert!((kept..kept + rows * 2 * HIDDEN).contains(&between.0), "{} bytes", between.0);
    });
}
