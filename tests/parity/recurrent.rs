//! Burn's recurrent modules as fused layers, against the same modules in f64 on the CPU.

use burn::nn::activation::ActivationConfig as Act;
use burn::nn::*;
use burn::optim::GradientsParams;

use crate::support::*;

/// The batch, the time steps, the input's features and the hidden units.
type Sizes = [usize; 4];

/// A module, and what it gives for an input and any state. The state's tensors have a first
/// dimension for the directions.
trait Layer: Module {
    const DIRECTIONS: usize = 1;
    const STATES: usize = 1;

    fn run(&self, x: Tensor<3>, state: Vec<Tensor<3>>) -> Vec<Tensor<3>>;
}

fn flat(state: &[Tensor<3>], index: usize) -> Option<Tensor<2>> {
    Some(state.get(index)?.clone().squeeze_dim(0))
}

impl Layer for Lstm {
    const STATES: usize = 2;

    fn run(&self, x: Tensor<3>, state: Vec<Tensor<3>>) -> Vec<Tensor<3>> {
        let state =
            flat(&state, 0).zip(flat(&state, 1)).map(|(cell, hidden)| LstmState::new(cell, hidden));
        let (y, last) = self.forward(x, state);
        vec![y, last.cell.unsqueeze(), last.hidden.unsqueeze()]
    }
}

impl Layer for BiLstm {
    const DIRECTIONS: usize = 2;
    const STATES: usize = 2;

    fn run(&self, x: Tensor<3>, mut state: Vec<Tensor<3>>) -> Vec<Tensor<3>> {
        let (y, last) =
            self.forward(x, state.pop().zip(state.pop()).map(|(a, b)| LstmState::new(a, b)));
        vec![y, last.cell, last.hidden]
    }
}

impl Layer for Gru {
    fn run(&self, x: Tensor<3>, state: Vec<Tensor<3>>) -> Vec<Tensor<3>> {
        vec![self.forward(x, flat(&state, 0))]
    }
}

impl Layer for BiGru {
    const DIRECTIONS: usize = 2;

    fn run(&self, x: Tensor<3>, mut state: Vec<Tensor<3>>) -> Vec<Tensor<3>> {
        <[_; 2]>::from(self.forward(x, state.pop())).into()
    }
}

impl Layer for Rnn {
    fn run(&self, x: Tensor<3>, state: Vec<Tensor<3>>) -> Vec<Tensor<3>> {
        let (y, last) = self.forward(x, flat(&state, 0).map(RnnState::new));
        vec![y, last.hidden.unsqueeze()]
    }
}

impl Layer for BiRnn {
    const DIRECTIONS: usize = 2;

    fn run(&self, x: Tensor<3>, mut state: Vec<Tensor<3>>) -> Vec<Tensor<3>> {
        let (y, last) = self.forward(x, state.pop().map(RnnState::new));
        vec![y, last.hidden]
    }
}

#[derive(Clone, Copy)]
struct Case {
    sizes: Sizes,
    has_state: bool,
    is_batch_first: bool,
    /// The largest relative error of any output or gradient.
    tolerance: f64,
}

const USUAL: Case =
    Case { sizes: [3, 5, 7, 10], has_state: true, is_batch_first: true, tolerance: 0.02 };

/// The outputs, the same with no backward pass, and the gradients of the input, the state and the parameters.
fn results<L: Layer>(layer: &L, case: Case) -> Vec<Array> {
    let ([batch, steps, features, units], device) = (case.sizes, layer.devices().remove(0));
    let tensor = |shape: &[usize], seed| {
        let values = normal(shape, seed, DType::BF16).map(|x| x / 2.0);
        Tensor::<3>::from_data(TensorData::new(values.to_f32(), shape.to_vec()), &device)
    };
    let shape =
        if case.is_batch_first { [batch, steps, features] } else { [steps, batch, features] };
    let states = (0..L::STATES as u64)
        .filter(|_| case.has_state)
        .map(|seed| tensor(&[L::DIRECTIONS, batch, units], 2 + seed));
    let inputs: Vec<_> =
        [tensor(&shape, 1)].into_iter().chain(states).map(Tensor::require_grad).collect();
    let run = |layer: &L, inputs: &[Tensor<3>]| layer.run(inputs[0].clone(), inputs[1..].to_vec());
    let outputs = run(layer, &inputs);
    let inferred = run(&layer.valid(), &Vec::from_iter(inputs.iter().cloned().map(Tensor::inner)));
    let weighed =
        outputs.iter().zip(5..).map(|(y, seed)| (y.clone() * tensor(&y.dims(), seed)).sum());
    let gradients = weighed.reduce(Tensor::add).unwrap().backward();
    let of_inputs = Vec::from_iter(inputs.iter().map(|x| gradient_of(x, &gradients)));
    let of_parameters = per_parameter(layer, Some(&GradientsParams::from_grads(gradients, layer)));
    outputs
        .into_iter()
        .chain(inferred)
        .map(download)
        .chain(of_inputs)
        .chain(of_parameters)
        .collect()
}

#[track_caller]
fn check<L: Layer>(case: Case, build: impl Fn(usize, usize, &Device) -> L) {
    let [.., features, units] = case.sizes;
    let [expected, actual] = twins(&device(), |device| build(features, units, device))
        .map(|layer| results(&layer, case));
    assert_eq!(expected.len(), actual.len());
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let error = relative_l2(actual, expected);
        assert!(error <= case.tolerance, "result {index} at {:?} is off by {error}", case.sizes);
    }
}

fn with_cpu_in_f64(install: impl FnOnce() -> Device, test: impl FnOnce()) {
    isolated(|| {
        Device::flex().configure(FloatDType::F64).unwrap();
        install();
        test();
    });
}

fn mixed() -> Device {
    install_mixed(Options::default())
}

#[test]
fn each_module_has_its_values_and_gradients() {
    with_cpu_in_f64(mixed, || {
        for case in [USUAL, Case { sizes: [1, 1, 3, 1], has_state: false, ..USUAL }] {
            check(case, |i, h, device| LstmConfig::new(i, h, true).init(device));
            check(case, |i, h, device| GruConfig::new(i, h, true).init(device));
        }
        check(USUAL, |i, h, device| RnnConfig::new(i, h, true).init(device));
        let by_time = Case { is_batch_first: false, ..USUAL };
        check(by_time, |i, h, device| {
            BiLstmConfig::new(i, h, true).with_batch_first(false).init(device)
        });
        check(by_time, |i, h, device| {
            BiGruConfig::new(i, h, false).with_batch_first(false).init(device)
        });
        check(Case { has_state: false, ..USUAL }, |i, h, device| {
            BiRnnConfig::new(i, h, true).init(device)
        });
        // Each case runs once with a backward pass and once without, in each direction.
        assert_eq!(["lstm", "gru", "rnn"].map(|op| report().ran(op)), [8, 8, 6]);
    });
}

/// A rounding can put a value on the other side of a kink, so these round nothing.
#[test]
fn every_option_is_fused_in_full_precision() {
    with_cpu_in_f64(mixed, || {
        let (case, hard) =
            (Case { tolerance: 2e-5, ..USUAL }, || Act::HardSigmoid(HardSigmoidConfig::new()));
        bf16_burn::full_precision(|| {
            check(case, |i, h, device| {
                let config = LstmConfig::new(i, h, true).with_input_forget(true).with_reverse(true);
                config.with_clip(Some(0.3)).with_gate_activation(hard()).init(device)
            });
            check(case, |i, h, device| {
                let config = LstmConfig::new(i, h, false).with_cell_activation(Act::Softsign);
                config.with_hidden_activation(Act::Identity).init(device)
            });
            check(case, |i, h, device| {
                let leaky = Act::LeakyRelu(LeakyReluConfig::new().with_negative_slope(0.2));
                GruConfig::new(i, h, true)
                    .with_clip(Some(0.4))
                    .with_hidden_activation(leaky)
                    .init(device)
            });
            check(case, |i, h, device| {
                let config = RnnConfig::new(i, h, true).with_hidden_activation(Act::Relu);
                config.with_reverse(true).with_clip(Some(0.5)).init(device)
            });
        });
    });
}

#[test]
fn half_tensors_have_their_values_and_gradients() {
    with_cpu_in_f64(device, || {
        check(USUAL, |i, h, device| LstmConfig::new(i, h, true).init(device));
        check(USUAL, |i, h, device| GruConfig::new(i, h, true).init(device));
    });
}

/// On CUDA these take several cubes, teams and rounds, and the last two are too large for one launch.
#[test]
fn wide_layers_and_large_batches_have_their_values_and_gradients() {
    let larger = [[40, 9, 16, 300], [100, 6, 8, 512], [5, 3, 8, 2056], [2100, 3, 8, 136]];
    with_cpu_in_f64(mixed, || {
        for sizes in [[19, 4, 24, 40]].into_iter().chain(larger.into_iter().filter(|_| on_cuda())) {
            check(Case { sizes, ..USUAL }, |i, h, device| LstmConfig::new(i, h, true).init(device));
            check(Case { sizes, ..USUAL }, |i, h, device| GruConfig::new(i, h, true).init(device));
        }
    });
}

#[test]
fn a_cell_state_and_a_gradient_grow_past_what_a_half_type_could_add() {
    isolated(|| {
        const STEPS: usize = 3000;
        let config =
            LstmConfig::new(1, 1, true).with_initializer(Initializer::Constant { value: 0.5 });
        let config = config.with_gate_activation(Act::Identity).with_cell_activation(Act::Identity);
        let mut lstm = config.with_hidden_activation(Act::Tanh).init(&device());
        // Every gate is then 1, and so each step adds 1 to the cell.
        let gates = [&mut lstm.input_gate, &mut lstm.cell_gate, &mut lstm.output_gate];
        for gate in gates.into_iter().chain(&mut lstm.forget_gate) {
            gate.hidden_transform.weight =
                gate.hidden_transform.weight.clone().map(|x| x.zeros_like().require_grad());
        }
        let (_, last) = lstm.forward(Tensor::zeros([1, STEPS, 1], &device()), None);
        let gradients = last.cell.clone().sum().backward();
        let of_weight = gradient_of(&lstm.cell_gate.hidden_transform.weight.val(), &gradients);
        for (what, sum) in [("the cell", download(last.cell)), ("the gradient", of_weight)] {
            assert!((sum.values[0] / STEPS as f64 - 1.0).abs() < 0.005, "{what} is {sum:?}");
        }
    });
}

#[test]
fn what_is_declined_is_counted_and_still_right() {
    with_cpu_in_f64(mixed, || {
        Options::default().mixed(true).install(gpu()).unwrap();
        check(USUAL, |i, h, device| {
            GruConfig::new(i, h, true).with_reset_after(false).init(device)
        });
        check(USUAL, |i, h, device| {
            RnnConfig::new(i, h, true).with_hidden_activation(Act::Gelu).init(device)
        });
        let text = report().to_string();
        assert!(
            text.contains("2 fell back: reset_after is off")
                && text.contains("2 fell back: an activation")
        );
        let (lstm, x) =
            (LstmConfig::new(3, 4, true).init(&device()), Tensor::ones([2, 5, 3], &device()));
        let state = Some(LstmState::initial([3, 4], &device()));
        assert!(
            panic_of(|| drop(lstm.forward(x, state))).contains("the state must have shape [2, 4]")
        );
    });
}

#[test]
fn in_deterministic_mode_a_sequence_does_not_depend_on_its_batch() {
    isolated(|| {
        let device = install_mixed(Options::default().deterministic(true)).inner();
        let (gru, rows) =
            (GruConfig::new(8, 40, true).init(&device), if on_cuda() { 4000 } else { 40 });
        let x = upload::<3>(&normal(&[rows, 4, 8], 1, DType::F32), DType::F32, &device);
        let alone = gru.forward(x.clone().narrow(0, 37, 1), None);
        assert_eq!(download(alone), download(gru.forward(x, None).narrow(0, 37, 1)));
    });
}
