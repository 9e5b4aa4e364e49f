//! Runs a kernel on Burn's tensors below autodiff: at once, or in its turn in fusion's queue.

use bf16_kernels::index::IndexView;
use bf16_kernels::{Dtype, Error, View};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Cube, TensorMetadata};
use burn::tensor::{DType, Shape};
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::Client;
use cubecl::zspace::metadata::Metadata;

use crate::counters::{count_asked, count_ran};
use crate::error::or_panic;

/// A tensor of any kind below autodiff.
pub(crate) type Raw = FloatTensor<Cube>;

/// An output's shape and type, which fusion needs before the kernel runs.
pub(crate) type Spec = (Shape, DType);

pub(crate) fn spec(tensor: &Raw) -> Spec {
    (tensor.shape(), tensor.dtype())
}

pub(crate) fn kernel_dtype(dtype: DType) -> Option<Dtype> {
    match dtype {
        DType::BF16 => Some(Dtype::Bf16),
        DType::F16 => Some(Dtype::F16),
        DType::F32 => Some(Dtype::F32),
        _ => None,
    }
}

/// A launch's inputs, to be taken in order.
pub(crate) struct Inputs(std::vec::IntoIter<CubeTensor>);

impl Inputs {
    pub(crate) fn float(&mut self) -> View {
        self.optional().expect("an input is left")
    }

    pub(crate) fn optional(&mut self) -> Option<View> {
        self.next(|dtype| kernel_dtype(dtype).expect("the hook declines other types"))
    }

    pub(crate) fn rest(&mut self) -> Vec<View> {
        std::iter::from_fn(|| self.optional()).collect()
    }

    pub(crate) fn indices(&mut self) -> IndexView {
        self.next(burn::backend::cubecl::dtype_to_elem_type).expect("an input is left")
    }

    fn next<T>(&mut self, dtype: impl Fn(DType) -> T) -> Option<View<T>> {
        let CubeTensor { handle, meta, dtype: stored, .. } =
            burn_cubecl::kernel::untile(self.0.next()?);
        // SAFETY: a tensor's elements lie inside its handle.
        Some(unsafe { View::new(handle, meta.shape, meta.strides, dtype(stored)) })
    }
}

/// Queues the kernels of one operation, and returns its outputs.
pub(crate) trait Launcher:
    Fn(&Client, &mut Inputs) -> Result<Vec<View>, Error> + Send + Sync + 'static
{
}
impl<F: Fn(&Client, &mut Inputs) -> Result<Vec<View>, Error> + Send + Sync + 'static> Launcher
    for F
{
}

/// Runs `launcher` on `inputs`, and counts it under `op`. Pass tensors by value where they may be
/// overwritten: a spare clone forces a copy.
pub(crate) fn launch_many(
    op: &'static str,
    inputs: Vec<Raw>,
    outputs: Vec<Spec>,
    launcher: impl Launcher,
) -> Vec<Raw> {
    count_asked(op);
    queue(op, inputs, outputs, Box::new(launcher))
}

/// The same, for one output.
pub(crate) fn launch(
    op: &'static str,
    inputs: Vec<Raw>,
    output: Spec,
    launcher: impl Fn(&Client, &mut Inputs) -> Result<View, Error> + Send + Sync + 'static,
) -> Raw {
    launch_many(op, inputs, vec![output], move |client, inputs| Ok(vec![launcher(client, inputs)?]))
        .remove(0)
}

/// `tensor` in `dtype`. Unlike Burn's cast, it also works where the device lacks bf16.
pub(crate) fn convert(tensor: Raw, dtype: DType) -> Raw {
    if tensor.dtype() == dtype {
        return tensor;
    }
    let (output, dtype) = ((tensor.shape(), dtype), kernel_dtype(dtype).expect("a type of ours"));
    launch("convert", vec![tensor], output, move |client, inputs| {
        Ok(bf16_kernels::copy(client, &inputs.float(), dtype))
    })
}

fn execute(
    op: &'static str,
    inputs: Vec<CubeTensor>,
    outputs: &[Spec],
    launcher: &dyn Launcher,
) -> Vec<CubeTensor> {
    let (client, device) = (inputs[0].client.clone(), inputs[0].device.clone());
    let views = or_panic(op, launcher(&client, &mut Inputs(inputs.into_iter())));
    bf16_autotune::start_if_idle(&client);
    count_ran(op);
    assert_eq!(views.len(), outputs.len(), "{op} must return the outputs that it declared");
    let tensors = views.into_iter().zip(outputs).map(|(view, (shape, dtype))| {
        let (handle, actual, strides, stored) = view.into_parts();
        // Fusion takes the declaration on trust.
        assert_eq!((&actual, Some(stored)), (shape, kernel_dtype(*dtype)), "the output of {op}");
        CubeTensor::new(
            client.clone(),
            handle,
            Metadata::new(actual, strides),
            device.clone(),
            *dtype,
        )
    });
    tensors.collect()
}

#[cfg(not(feature = "fusion"))]
fn queue(
    op: &'static str,
    inputs: Vec<Raw>,
    outputs: Vec<Spec>,
    launcher: Box<dyn Launcher>,
) -> Vec<Raw> {
    execute(op, inputs, &outputs, &*launcher)
}

#[cfg(feature = "fusion")]
fn queue(
    op: &'static str,
    inputs: Vec<Raw>,
    outputs: Vec<Spec>,
    launcher: Box<dyn Launcher>,
) -> Vec<Raw> {
    use burn::backend::fusion::custom::{
        CustomOpIr, HandleContainer, OperationFn, OperationIr, StreamId, TensorIr,
    };
    use burn_cubecl::CubeBackend;
    use std::sync::{Arc, LazyLock};

    /// The last operation handed over to fusion's thread holds a clone until it has run.
    static HANDED_OVER: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

    let client = inputs[0].client.clone();
    let sources: Vec<_> = inputs.into_iter().map(Raw::into_ir).collect();
    let declare = |(shape, dtype): &Spec| {
        TensorIr::uninit(client.create_empty_handle(), shape.clone(), *dtype)
    };
    let targets: Vec<_> = outputs.iter().map(declare).collect();
    let description = OperationIr::Custom(CustomOpIr::new(op, &sources, &targets));
    let is_idle = Arc::strong_count(&HANDED_OVER) == 1;
    let token = is_idle.then(|| HANDED_OVER.clone());
    let operation = OperationFn(move |handles: &mut HandleContainer<_>| {
        let _held_until_now = &token;
        let inputs =
            sources.iter().map(|source| handles.get_float_tensor::<CubeBackend>(source)).collect();
        for (target, tensor) in targets.iter().zip(execute(op, inputs, &outputs, &*launcher)) {
            handles.register_float_tensor::<CubeBackend>(&target.id, tensor);
        }
        Ok(())
    });
    let outputs = client.register_opaque(StreamId::current(), description, operation);
    // Fusion's thread gets its tasks 32 at a time, however long it has been waiting.
    if is_idle {
        client.flush_queue();
    }
    outputs
}
