//! What the engine does not implement still runs, on operands that were waiting.

use burn::backend::Cube;
use burn::backend::fusion::custom::{
    CustomOpIr, HandleContainer, OperationFn, OperationIr, StreamId, TensorIr,
};
use burn::backend::ops::FloatTensorOps;
use burn::tensor::quantization::{QuantScheme, QuantValue};
use burn_cubecl::CubeBackend;

use crate::support::*;

/// An extension's operation, which runs `kernel` in its turn.
fn extension(
    x: Tensor<2>,
    kernel: fn(burn_cubecl::tensor::CubeTensor) -> burn_cubecl::tensor::CubeTensor,
) -> Tensor<2> {
    let x = x.try_into_primitive::<Cube>().unwrap();
    let (client, input) = (x.client.clone(), x.into_ir());
    let output = TensorIr::uninit(client.create_empty_handle(), input.shape.clone(), input.dtype);
    let description =
        CustomOpIr::new("a user's op", std::slice::from_ref(&input), std::slice::from_ref(&output));
    let operation = OperationFn(move |handles: &mut HandleContainer<_>| {
        let result = kernel(handles.get_float_tensor::<CubeBackend>(&input));
        handles.register_float_tensor::<CubeBackend>(&output.id, result);
        Ok(())
    });
    Tensor::from_primitive::<Cube>(
        client.register(StreamId::current(), OperationIr::Custom(description), operation).remove(0),
    )
}

fn values() -> (Array, Tensor<2>) {
    let values = Array::integers(&[8, 32], 1, -9..10);
    let tensor = upload(&values, DType::F32, &device().inner());
    (values, tensor)
}

#[test]
fn an_extension_reads_a_waiting_view_and_cannot_write_over_what_others_read() {
    let (values, x) = values();
    let (before, flipped) = (x.clone() * 2.0, x.clone().flip([1]).flip([0]).transpose() + 1.0);
    let results =
        [extension(flipped, CubeBackend::float_abs), extension(x, CubeBackend::float_abs) * 3.0];
    let expected = Array::from_fn(&[32, 8], |at| (values.at(&[7 - at[1], 31 - at[0]]) + 1.0).abs());
    assert_eq!(results.map(download), [expected, values.map(|x| 3.0 * x.abs())]);
    assert_eq!(download(before), values.map(|x| 2.0 * x));
    assert!(report().stock["a user's op"] >= 2);
}

#[test]
fn an_extension_that_panics_fails_only_what_follows_from_it() {
    isolated(|| {
        let (values, x) = values();
        let lost = extension(x.clone() + 1.0, |_| panic!("planted")).exp().sum();
        assert!(lost.try_into_data().unwrap_err().to_string().contains("a user's op: planted"));
        assert!(device().sync().unwrap_err().to_string().contains("planted"));
        assert_eq!(download(x), values);
    });
}

#[test]
fn a_waiting_value_can_be_quantized_moved_and_widened() {
    let (values, x) = values();
    let (waiting, expected) =
        (|| (x.clone() * 3.0).transpose(), values.map(|x| 3.0 * x).transposed());
    let quantized = waiting().quantize_dynamic(&QuantScheme::default().with_value(QuantValue::Q8S));
    assert!(relative_l2(&download(quantized.dequantize() + 0.0), &expected) < 0.01);
    assert_eq!(
        download(waiting().to_device(&Device::flex()).to_device(&x.device()) + 0.0),
        expected
    );
    if x.device().supports_dtype(DType::F64) {
        assert_eq!(
            download((waiting().cast(DType::F64) + 1e-9 - 1e-9).cast(DType::F32).round()),
            expected
        );
    }
}
