use std::sync::OnceLock;

pub use backend_parity::{backward_with, client, download, format, gpu, indices, upload};
pub use bf16_burn::{Options, report};
pub use bf16_reference::process::panic_of;
use bf16_reference::process::{again, log_of, role};
pub use bf16_reference::{Array, Format, Tolerance, relative_l2};
use burn::module::{ModuleVisitor, Param};
use burn::optim::GradientsParams;
pub use burn::prelude::*;
pub use burn::tensor::{DType, FloatDType};

pub use crate::launches::{install_logger, on_ours};

/// Stock Burn computes nothing in bf16 on lavapipe, so there only our own ops may meet it.
pub const HALVES: [DType; 2] = [DType::BF16, DType::F16];

pub fn on_cuda() -> bool {
    client(&gpu()).name() == "cuda"
}

/// The half types in which stock ops work too.
pub fn model_dtypes() -> impl Iterator<Item = DType> {
    HALVES.into_iter().filter(|&dtype| gpu().supports_dtype(dtype))
}

/// `options` on the GPU, with autodiff, in bf16 where Burn has it.
pub fn install(options: Options) -> Device {
    options.dtype(model_dtypes().next().unwrap().into()).install(gpu()).unwrap().autodiff()
}

static DEVICE: OnceLock<Device> = OnceLock::new();

/// The device of the tests that share a process. It is strict, so nothing can fall back unseen.
pub fn device() -> Device {
    DEVICE.get_or_init(|| install(Options::default().strict(true))).clone()
}

/// `options` under `mixed`, and strict, as the device of an [`isolated`] test.
pub fn install_mixed(options: Options) -> Device {
    let device = options.mixed(true).strict(true).install(gpu()).unwrap().autodiff();
    DEVICE.get_or_init(|| device).clone()
}

/// Runs `test` in a process of its own, whose [`device`] is `mixed`, in bf16.
pub fn under_mixed(test: impl FnOnce(&Device)) -> Option<String> {
    isolated(|| test(&install_mixed(Options::default())))
}

pub fn half() -> DType {
    model_dtypes().next().unwrap()
}

/// Runs `test` in a process of its own. The parent gets that process's log.
pub fn isolated(test: impl FnOnce()) -> Option<String> {
    if role().is_none() {
        return Some(log_of(again("alone").spawn().unwrap()));
    }
    install_logger();
    test();
    None
}

/// After a `sync`, and on the kernels' stream: CubeCL frees an upload's copy on its own time.
#[cfg(feature = "fusion")]
pub fn bytes_in_use(device: &Device) -> u64 {
    device.sync().unwrap();
    client(device).memory_report(cubecl::MemoryScope::CurrentStream).usage().bytes_in_use
}

/// Those of `BF16_SEEDS=START..END`, or else the `usual` ones.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(given) = std::env::var("BF16_SEEDS") else { return usual };
    let (start, end) = given.split_once("..").expect("BF16_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

pub fn normal(shape: &[usize], seed: u64, dtype: DType) -> Array {
    Array::normal(shape, seed, format(dtype))
}

/// A leaf that wants a gradient.
pub fn leaf<const D: usize>(array: &Array, dtype: DType) -> Tensor<D> {
    upload(array, dtype, &device()).require_grad()
}

pub fn full<const D: usize>(shape: [usize; D], value: f64, dtype: DType) -> Tensor<D> {
    leaf(&Array::full(&shape, value), dtype)
}

pub fn gradient_of<const D: usize>(x: &Tensor<D>, gradients: &burn::tensor::Gradients) -> Array {
    download(x.grad(gradients).expect("a gradient"))
}

#[track_caller]
pub fn assert_rounded(actual: &Array, expected: &Array, dtype: DType, what: &str) {
    Tolerance::one_rounding(format(dtype)).assert(
        actual,
        expected,
        &format!("{what} in {dtype:?}"),
    );
}

#[track_caller]
pub fn assert_summed(actual: &Array, expected: &Array, dtype: DType, what: &str) {
    Tolerance::long_sum(format(dtype)).assert(actual, expected, &format!("{what} in {dtype:?}"));
}

/// A model on the CPU and its twin on `device`, with the same weights, which are exact in its type.
pub fn twins<M: Module>(device: &Device, build: impl Fn(&Device) -> M) -> [M; 2] {
    let cpu = Device::flex().autodiff();
    cpu.seed(1);
    let twin = build(device).load_record(build(&cpu).into_record());
    [build(&cpu).load_record(twin.clone().into_record().cast_to_module_dtype()), twin]
}

/// Each of a model's weights, or else each of their `gradients` that exists.
pub fn per_parameter<M: Module>(model: &M, gradients: Option<&GradientsParams>) -> Vec<Array> {
    let array = |data: TensorData| Array::new(data.shape(), data.iter::<f64>());
    try_per_parameter(model, gradients).into_iter().map(|read| array(read.unwrap())).collect()
}

type Read = Result<TensorData, burn::backend::ExecutionError>;

pub fn try_per_parameter<M: Module>(model: &M, gradients: Option<&GradientsParams>) -> Vec<Read> {
    struct Collect<'a>(Option<&'a GradientsParams>, Vec<Read>);
    impl ModuleVisitor for Collect<'_> {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            let tensor = self.0.map_or(Some(param.val()), |gradients| gradients.get::<D>(param.id));
            self.1.extend(tensor.map(Tensor::try_into_data));
        }
    }
    let mut all = Collect(gradients, Vec::new());
    model.visit(&mut all);
    all.1
}

/// The same in one row.
pub fn flattened<M: Module>(model: &M, gradients: Option<&GradientsParams>) -> Array {
    let values: Vec<_> =
        per_parameter(model, gradients).into_iter().flat_map(|x| x.values).collect();
    Array::new(&[values.len()], values)
}

/// A model of one matrix.
#[derive(Module, Debug)]
pub struct Weights {
    pub values: Param<Tensor<2>>,
}

impl Weights {
    pub fn new(values: &Array, dtype: DType, device: &Device) -> Self {
        Self { values: Param::initialized(7.into(), upload(values, dtype, device).require_grad()) }
    }

    pub fn gradients(&self, values: &Array) -> GradientsParams {
        let (weights, mut gradients) = (self.values.val(), GradientsParams::new());
        gradients.register(
            self.values.id,
            upload::<2>(values, weights.dtype(), &weights.device().inner()),
        );
        gradients
    }

    pub fn host(&self) -> Array {
        download(self.values.val())
    }
}
