//! Convolutions, pools, resampling and the channel norms, against Burn's CPU backend in f64.

mod convolutions;
mod half_precision;
mod networks;
mod norms;
mod refusals;
mod resampling;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// Seeded options, so that a failure repeats.
struct Draw(Xoshiro256PlusPlus);

impl Draw {
    /// A few on lavapipe, which compiles slowly. `BF16_SEEDS=0..500` runs others.
    fn each(few: u64) -> impl Iterator<Item = Self> {
        let usual = 0..if on_cuda() { 4 * few } else { few };
        seeds(usual).map(|seed| Self(Xoshiro256PlusPlus::seed_from_u64(seed)))
    }

    fn among<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())].clone()
    }

    fn flag(&mut self) -> bool {
        self.0.random()
    }

    fn sizes<const N: usize>(&mut self, range: std::ops::Range<usize>) -> [usize; N] {
        std::array::from_fn(|_| self.0.random_range(range.clone()))
    }

    /// Normal values that both half types hold.
    fn values(&mut self, shape: &[usize]) -> Array {
        Array::normal(shape, self.0.random(), Format::Bf16).rounded(Format::F16)
    }
}

/// The inputs of a function, on one device.
struct Leaves {
    flat: Vec<(Vec<usize>, Tensor<1>)>,
    is_channels_last: bool,
}

impl Leaves {
    fn get<const D: usize>(&self, index: usize) -> Tensor<D> {
        let (shape, flat) = self.flat[index].clone();
        let mut order: [usize; D] = std::array::from_fn(|dim| dim);
        order[1..].rotate_left((self.is_channels_last && D > 2).into());
        // A reshape that strides cannot express stores the elements in their new order.
        let stored = flat.reshape(Shape::from(shape)).permute(order).flatten::<1>(0, D - 1);
        let stored = stored.reshape(order.map(|dim| self.flat[index].0[dim]));
        stored.permute(std::array::from_fn(|dim| order.iter().position(|&at| at == dim).unwrap()))
    }

    fn optional(&self, index: usize) -> Option<Tensor<1>> {
        (index < self.flat.len()).then(|| self.get(index))
    }
}

type Function<'a, const D: usize> = &'a dyn Fn(&Leaves) -> Tensor<D>;

/// The output, and each input's gradient under a random pull.
fn passes<const D: usize>(
    function: Function<D>,
    inputs: &[Array],
    (device, dtype): (&Device, DType),
    is_channels_last: bool,
) -> Vec<Array> {
    let leaf = |array: &Array| {
        let data = TensorData::new(array.values.clone(), [array.values.len()]).convert_dtype(dtype);
        (array.shape.clone(), Tensor::from_data(data, (device, dtype)).require_grad())
    };
    let leaves = Leaves { flat: inputs.iter().map(leaf).collect(), is_channels_last };
    let y = function(&leaves);
    assert_eq!(y.dtype(), dtype);
    let pull = Draw(Xoshiro256PlusPlus::seed_from_u64(9)).values(&y.dims());
    let gradients = (y.clone() * upload(&pull, dtype, device)).sum().backward();
    let of_inputs = leaves.flat.iter().map(|(shape, leaf)| match leaf.grad(&gradients) {
        Some(gradient) => download(gradient).reshaped(shape),
        None => Array::full(shape, 0.0),
    });
    [download(y)].into_iter().chain(of_inputs).collect()
}

/// A function to compare with its f64 form.
struct Case<'a, const D: usize> {
    what: String,
    inputs: Vec<Array>,
    function: Function<'a, D>,
    /// What the CPU computes instead, where it lacks a pass.
    reference: Option<Function<'a, D>>,
    /// Whether `mixed` rounds its results.
    is_product: bool,
}

impl<'a, const D: usize> Case<'a, D> {
    fn new(what: String, inputs: Vec<Array>, function: Function<'a, D>) -> Self {
        Self { what, inputs, function, reference: None, is_product: false }
    }

    /// Each result must be within one rounding of an f32 sum.
    #[track_caller]
    fn check(&self, is_channels_last: bool) {
        let (cpu, dtype) =
            (Device::flex().autodiff(), DType::from(device().settings().float_dtype));
        let reference = self.reference.unwrap_or(self.function);
        let expected = passes(reference, &self.inputs, (&cpu, DType::F64), false);
        let actual = passes(self.function, &self.inputs, (&device(), dtype), is_channels_last);
        let rounding = if self.is_product && dtype == DType::F32 { DType::BF16 } else { dtype };
        for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let what =
                format!("result {index} of {} (channels last: {is_channels_last})", self.what);
            assert_summed(actual, expected, rounding, &what);
        }
    }
}

/// Declares a test of `body` with half tensors, and one under `mixed`.
macro_rules! in_both_modes {
    ($($body:ident: $half:ident $mixed:ident),* $(,)?) => {$(
        #[test]
        fn $half() {
            isolated(|| $crate::images::only_on_ours($body));
        }

        #[test]
        fn $mixed() {
            under_mixed(|_| $crate::images::only_on_ours($body));
        }
    )*};
}
use in_both_modes;

fn only_on_ours(body: fn()) {
    body();
    let report = report();
    assert!(report.stock.is_empty() && report.autotune.failures() == 0, "{report}");
}
