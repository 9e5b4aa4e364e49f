//! Work that did not happen is never silent: a read, `sync` and `check` each fail with the cause.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use backend_parity::view;
use bf16_burn::{Error, check};
use bf16_cli::gpt::LanguageModel;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::activation::sigmoid;
use burn::tensor::module::embedding;
use cubecl::CubeKernel;
use cubecl::bytes::Bytes;
use cubecl::prelude::{
    BufferArg, CubeCount, CubeDim, ElemType, KernelDefinition, KernelId, KernelMetadata,
};
use cubecl::server::{KernelArguments, ServerUtilities};
use cubecl_environment::persistence::{Insertion, Origin, Storage};
use cubecl_runtime::cache_provider::{CacheProvider, set_cache_provider};
use cubecl_runtime::kernel::{BufferIOAttr, PrecompiledSource};
use cubecl_runtime::supervisor::Work;

use crate::support::*;
use crate::training::SMALLEST;

/// `tensor`, and what is computed from it, must report `cause`. The device must then go on.
#[track_caller]
fn assert_reported<const D: usize>(tensor: Tensor<D>, cause: &str) {
    let derived = sigmoid(tensor.clone().slice([(); D].map(|()| 0..1)));
    let messages = [
        derived.try_into_data().unwrap_err().to_string(),
        tensor.try_into_data().unwrap_err().to_string(),
        report().faults.pop().unwrap(),
        device().sync().unwrap_err().to_string(),
        check(&device()).unwrap_err().to_string(),
    ];
    for (index, message) in messages.iter().enumerate() {
        assert!(message.contains(cause), "no {cause:?} in message {index}: {message}");
    }
    assert!(device().sync().is_ok() && check(&device()).is_ok());
    assert_eq!(download(sigmoid(full([4], 0.0, half()))).values, [0.5; 4]);
}

/// A cache whose next lookups panic.
#[derive(Debug)]
struct Treacherous;

static PANICS_LEFT: AtomicUsize = AtomicUsize::new(0);

fn look_up() {
    let left = PANICS_LEFT.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |n| n.checked_sub(1));
    assert!(left.is_err(), "planted in the cache");
}

impl CacheProvider for Treacherous {
    fn open(&self, _: &str) -> Box<dyn Storage> {
        Box::new(Self)
    }

    fn around_launch(
        &self,
        device: &ServerUtilities,
        _: &dyn CubeKernel,
    ) -> Option<Box<dyn FnOnce()>> {
        (device.name != "cuda").then(look_up);
        None
    }
}

impl Storage for Treacherous {
    fn get(&self, _: &[u8]) -> Option<Bytes> {
        look_up();
        None
    }

    fn insert(&self, _: &[u8], _: Bytes, _: Origin) -> Insertion {
        Insertion::Stored
    }

    fn replace(&self, _: &[u8], _: Bytes, _: Origin) -> Insertion {
        Insertion::Stored
    }

    fn scan(&self, _: &mut dyn FnMut(&[u8], &[u8])) {}

    fn purge(&self) {}

    fn purge_key(&self, _: &[u8]) {}

    fn describe(&self) -> String {
        String::new()
    }
}

/// The sums of 4,096 ones, whose kernel's lookup is the first of that many to `panic`.
fn sums_after_panics(panics: usize) -> Tensor<1> {
    let unopened = gpu();
    set_cache_provider(&Treacherous);
    // CUDA takes its storage as it opens, and `install` then puts ours back.
    client(&unopened);
    let ones = full([4096], 1.0, half()).inner();
    set_cache_provider(&Treacherous);
    PANICS_LEFT.store(panics, Ordering::SeqCst);
    ones.cumsum(0)
}

#[test]
fn a_panic_in_the_cache() {
    isolated(|| match on_cuda() {
        // There the first lookup is ahead of the launch, which looks again.
        true => assert_eq!(download(sums_after_panics(1)).values[..3], [1.0, 2.0, 3.0]),
        false => assert_reported(sums_after_panics(1), "planted in the cache"),
    });
}

#[test]
fn a_cache_that_always_panics_fails_every_read() {
    isolated(|| {
        let error = sums_after_panics(usize::MAX).try_into_data().unwrap_err();
        assert!(error.to_string().contains("planted in the cache"), "{error}");
        assert!(device().sync().is_err() && matches!(check(&device()), Err(Error::Device(_))));
    });
}

/// A kernel that fails at one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Planted {
    Identity,
    Definition,
    Compiler,
    Size,
}

impl KernelMetadata for Planted {
    fn id(&self) -> KernelId {
        assert!(*self != Self::Identity, "planted in the identity");
        let units = if *self == Self::Size { 1 << 20 } else { 1 };
        KernelId::new::<Self>().info(*self).cube_dim(CubeDim::new_1d(units).into())
    }

    fn address_type(&self) -> ElemType {
        ElemType::UInt(cubecl::ir::UIntKind::U32)
    }
}

impl CubeKernel for Planted {
    fn define(&self) -> KernelDefinition {
        assert!(*self != Self::Definition, "planted in the definition");
        let settings = cubecl::prelude::KernelSettings::new(
            CubeDim::new_single().into(),
            cubecl::prelude::ExecutionMode::Unchecked,
            Default::default(),
        );
        cubecl::prelude::KernelBuilder::new(settings).build()
    }

    fn source(&self) -> Option<PrecompiledSource> {
        panic!("planted in the compiler")
    }
}

#[test]
fn a_kernel_that_does_not_compile_or_launch() {
    isolated(|| {
        for (kernel, cause) in [
            (Planted::Identity, "planted in the identity"),
            (Planted::Definition, "planted in the definition"),
            (Planted::Compiler, "planted in the compiler"),
            (Planted::Size, "1048576"),
        ] {
            // A kernel that writes through `&` declares no output.
            for declared in [BufferIOAttr::ReadWrite, BufferIOAttr::ReadOnly] {
                let out = full([8], 1.0, half()).inner();
                let buffer = view(out.clone()).into_parts().0.binding();
                let arguments = KernelArguments::new().with_buffer_io(buffer, declared);
                client(&device()).launch(Box::new(kernel), CubeCount::new_single(), arguments);
                assert_reported(out, cause);
            }
        }
    });
}

mod users {
    use cubecl::prelude::*;

    /// Its signature names only one of its two outputs.
    #[cube(launch)]
    pub fn count(twice: &mut [u32], once: &[Atomic<u32>]) {
        twice[0] += 2;
        once[0].fetch_add(1);
    }
}

#[test]
fn a_skipped_kernel_of_a_user_marks_what_it_writes_through_a_shared_reference() {
    isolated(|| {
        let client = client(&device());
        let zero = || client.create_from_slice(&[0; 4]);
        let counted = |twice| {
            let once = zero();
            // SAFETY: each buffer holds one `u32`.
            let [a, b] =
                [twice, once.clone()].map(|of| unsafe { BufferArg::from_raw_parts(of, 1) });
            users::count::launch(&client, CubeCount::new_single(), CubeDim::new_single(), a, b);
            client.read_one(once).map(|bytes| bytes.to_vec())
        };
        assert_eq!(counted(zero()).unwrap(), 1u32.to_ne_bytes());

        let lost = zero();
        let arguments = KernelArguments::new().with_buffer(lost.clone().binding());
        client.launch(Box::new(Planted::Definition), CubeCount::new_single(), arguments);
        let error = counted(lost).unwrap_err().to_string();
        assert!(error.contains("planted in the definition"), "{error}");
    });
}

#[test]
fn a_panic_in_an_upload_or_in_a_launch() {
    isolated(|| {
        let (client, x) = (client(&device()), full([8], 1.0, half()).inner());
        let with_panics = |work: &dyn Fn() -> Tensor<1>| {
            client.watch(Some(Arc::new(|_, work| {
                assert!(matches!(work, Work::Read | Work::Sync), "planted in the work")
            })));
            let result = work();
            device().flush().unwrap();
            client.watch(None);
            assert_reported(result, "planted in the work");
        };
        with_panics(&|| full([8], 2.0, half()).inner());
        with_panics(&|| sigmoid(x.clone()));
        assert_eq!(download(x.clone()), Array::full(&[8], 1.0));
        // Burn's own kernel does not declare which buffers it writes, so it would cost `x` too.
        with_panics(&|| x.clone().exp());
    });
}

#[test]
fn a_failed_allocation_spares_the_weights_and_the_flags_of_the_ops_that_follow() {
    isolated(|| {
        let weights = full([64, 64], 1.0, half()).inner();
        let layers = |x: Tensor<2>| {
            embedding(x.matmul(weights.clone()), Tensor::from_ints([[0]], &device().inner()))
        };
        let sound = || download(layers(full([64, 64], 1.0, half()).inner())).values;
        assert_eq!(sound(), [64.0; 64]);
        let huge = Tensor::<2>::empty([1 << 20, 1 << 20], &device().inner());
        let lost = layers(huge.slice([0..64, 0..64]));
        assert!(lost.clone().try_into_data().is_err());
        assert_eq!(sound(), [64.0; 64]);
        assert_reported(lost, &(1u64 << 41).to_string());
    });
}

/// On CUDA our kernels hold inline assembly, which hides from the compiler what they only read.
#[test]
fn a_lost_batch_costs_a_model_its_gradients_and_no_weight_until_it_steps() {
    isolated(|| {
        let (device, tokens) = (device(), Array::integers(&[2, 16], 1, 0..256));
        let (model, sound) = (SMALLEST.init(&device), indices::<2>(&tokens, &device));
        let gradients = |tokens| {
            let loss = CrossEntropyLossConfig::new().init(&device);
            let loss = loss.forward(model.logits(tokens), sound.clone().flatten(0, 1));
            GradientsParams::from_grads(loss.backward(), &model)
        };
        let all = || [None, Some(&gradients(sound.clone()))].map(|of| flattened(&model, of));
        let before = all();

        let huge = Tensor::<2, Int>::empty([1 << 20, 1 << 20], &device);
        let lost = gradients(huge.slice([0..2, 0..16]));
        assert!(try_per_parameter(&model, Some(&lost)).iter().all(Result::is_err));
        assert_eq!(all(), before);
        let stepped = AdamConfig::new().init().step(1e-3, model, lost);
        assert!(try_per_parameter(&stepped, None).iter().all(Result::is_err));
    });
}

#[test]
fn a_capture_does_not_swallow_an_earlier_failure() {
    isolated(|| {
        let (device, ones) = (device().inner(), full([8], 1.0, half()).inner());
        client(&device).empty(1 << 41);
        burn::tensor::capture(&device, || ones.clone() * 2.0);
        assert!(device.sync().is_err() && device.sync().is_ok());
    });
}

/// Burn's tuners measure the card's peak rates, on a gigabyte that a full card does not have.
#[test]
fn a_probe_that_fails_is_not_the_programs_failure() {
    use cubecl::throughput::{ThroughputError, ThroughputKey, ThroughputMode};

    isolated(|| {
        // No tuner asks for this one, so it is not in the cache.
        let key = ThroughputKey { mode: ThroughputMode::ComputeDirect { dtype: ElemType::Bool } };
        let client = client(&device());
        let probe = || {
            client.empty(1 << 41);
            Err(ThroughputError::Allocation)
        };
        assert!(client.measure_throughput(key, probe).is_err());
        assert!(device().sync().is_ok() && check(&device()).is_ok());
    });
}

/// Real devices return an error from every allocation that a test can ask for.
#[test]
fn a_panic_in_an_allocation() {
    let client = crate::offline_card::Card::new(90, 132).client;
    let read = client.read_one(client.empty(1 << 41)).map(drop).unwrap_err();
    for error in [read, client.take_failure().unwrap()] {
        assert!(error.to_string().contains("has less than 2199023255552 bytes"), "{error}");
    }
    assert!(client.take_failure().is_none());
}

#[test]
#[cfg(feature = "fusion")]
fn a_panic_on_the_thread_of_fusion() {
    isolated(|| {
        device();
        // That the kernel does not take this type shows when the product's turn comes.
        let (kernel, dtype) =
            if on_cuda() { ("on-f16-scaled", DType::F16) } else { ("cmma", DType::BF16) };
        install(Options::default().gemm_kernel(kernel));
        let x = full([8, 8], 1.0, dtype).inner();
        assert_reported(x.clone().matmul(x), "the forced kernel cannot compute");
    });
}
