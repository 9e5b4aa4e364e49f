//! Tensor parallelism: a `Linear` cut into shards, with the bits of the whole.

use std::sync::Arc;

use bf16_engine::{Factor, Op, Order, Product, Role};
use bf16_kernels::gemm::KTree;
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Cube, DispatchTensor, TensorMetadata};
use burn::module::{Module, Param, ParamId};
use burn::nn::Linear;
use burn::tensor::{DType, Device, Shape, Slice, Tensor};

use crate::autodiff::{BackwardPass, Function, MOST_INPUTS, apply};
use crate::error::{Error, invalid, or_panic};
use crate::installed::Installed;
use crate::launch::{convert, launch};
use crate::ops::matmul::multiply;
use crate::ops::sum::summed_as;
use crate::ops::{promoted, require_one_device, require_one_dtype};
use crate::precision::Precision;
use crate::types::{Raw, kernel_dtype};

const OP: &str = "parallel_linear";

/// A [`Linear`] whose weight is spread over devices. Its output and gradients have the same bits
/// for any number of shards, and those of the whole layer under
/// [`Options::deterministic`](crate::Options::deterministic).
///
/// The input, the bias and the output are on the first device.
#[derive(Module, Debug)]
pub struct ParallelLinear {
    /// Equal parts of the `[d_input, d_output]` weight, one on each device.
    pub shards: Vec<Param<Tensor<2>>>,
    /// Added once, after the shards' results are joined.
    pub bias: Option<Param<Tensor<1>>>,
    /// The dimension of the weight that is cut.
    axis: usize,
}

impl ParallelLinear {
    /// Cuts the weight by rows: each device takes a part of the input, and their results are added.
    pub fn by_rows(linear: Linear, devices: &[Device]) -> Result<Self, Error> {
        Self::new(linear, devices, 0)
    }

    /// Cuts the weight by columns: each device takes the whole input, and makes a part of the output.
    pub fn by_columns(linear: Linear, devices: &[Device]) -> Result<Self, Error> {
        Self::new(linear, devices, 1)
    }

    fn new(linear: Linear, devices: &[Device], axis: usize) -> Result<Self, Error> {
        let weight = linear.weight.val();
        let size = weight.dims()[axis];
        Shards::new(devices, axis, size, weight.dtype())?;
        let width = size / devices.len();
        let shard = |(index, device): (usize, &Device)| {
            let part = weight.clone().detach().narrow(axis, index * width, width).to_device(device);
            param_like(&linear.weight, part)
        };
        let bias = linear.bias.map(|bias| bias.fork(&devices[0]));
        Ok(Self { shards: devices.iter().enumerate().map(shard).collect(), bias, axis })
    }

    /// The whole layer again, on the first device.
    pub fn into_linear(self) -> Linear {
        let device = self.shards[0].val().device();
        let parts = self.shards.iter().map(|shard| shard.val().detach().to_device(&device));
        Linear {
            weight: param_like(&self.shards[0], Tensor::cat(parts.collect(), self.axis)),
            bias: self.bias,
        }
    }

    /// `[.., d_input]` to `[.., d_output]`.
    ///
    /// # Panics
    /// If `input` has another width, type or device than the first shard expects.
    pub fn forward<const D: usize>(&self, input: Tensor<D>) -> Tensor<D> {
        let weights: Vec<_> = self.shards.iter().map(Param::val).collect();
        let devices: Vec<_> = weights.iter().map(Tensor::device).collect();
        let (shard, mut whole) = (weights[0].dims(), weights[0].dims());
        whole[self.axis] *= weights.len();
        assert!(
            D >= 2 && input.dims()[D - 1] == whole[0],
            "{OP}: expected an input [.., rows, {}], not {:?}",
            whole[0],
            input.dims()
        );
        assert!(
            weights.iter().all(|weight| weight.dims() == shard),
            "{OP}: the shards must have one shape"
        );

        let inputs: Vec<DispatchTensor> = [input.into_dispatch()]
            .into_iter()
            .chain(weights.into_iter().map(Tensor::into_dispatch))
            .chain(self.bias.iter().map(|bias| bias.val().into_dispatch()))
            .collect();
        let inputs = promoted(inputs);
        let shards =
            or_panic(OP, Shards::new(&devices, self.axis, whole[self.axis], inputs[0].dtype()));
        let function = Sharded { shards, input: inputs[0].shape(), shard, whole };
        require_one_device(OP, &[&inputs[0], &inputs[1]]);
        require_one_dtype(OP, &inputs.iter().collect::<Vec<_>>());
        Tensor::from_dispatch(apply(function, inputs))
    }
}

/// A new parameter that is trained or frozen as `model` is. Outside autodiff only the `Param`
/// knows which, and its tensor does not.
fn param_like(model: &Param<Tensor<2>>, value: Tensor<2>) -> Param<Tensor<2>> {
    let (_, own, settings) = model.clone().consume();
    let value = value.detach().set_require_grad(own.is_require_grad());
    Param::from_mapped_value(ParamId::new(), value, settings)
}

/// The devices of a layer, and how their sums join.
struct Shards {
    devices: Vec<Arc<Installed>>,
    axis: usize,
    /// What each shard sums its part of the cut dimension with.
    subtree: KTree,
    precision: Precision,
}

impl Shards {
    fn new(devices: &[Device], axis: usize, size: usize, dtype: DType) -> Result<Self, Error> {
        let installed: Option<Vec<_>> =
            devices.iter().map(|device| Installed::on(device.as_dispatch())).collect();
        let devices =
            installed.ok_or_else(|| invalid("every device must come from Options::install"))?;
        if !(1..=MOST_INPUTS - 2).contains(&devices.len()) {
            return Err(invalid(format!(
                "a layer takes 1 to {} devices, not {}",
                MOST_INPUTS - 2,
                devices.len()
            )));
        }
        let is_half = |precision: &Precision| precision.results != DType::F32;
        let precision = devices[0].precision(dtype).filter(is_half).ok_or_else(|| {
            invalid(format!(
                "a sharded layer must be bf16 or f16, not {dtype:?}, unless it runs under mixed and outside any scope of precision"
            ))
        })?;
        if devices.iter().any(|device| device.precision(dtype) != Some(precision)) {
            return Err(invalid("the devices' modes differ: install all with the same options"));
        }
        if devices.iter().any(|device| device.tree != devices[0].tree) {
            return Err(invalid("the devices' K-trees differ: install all with the same options"));
        }
        let subtree = devices[0].tree.shard(size, devices.len()).map_err(invalid)?;
        Ok(Self { devices, axis, subtree, precision })
    }

    /// Part `index` of the last dimension of `tensor`, on that shard's device.
    fn scatter(&self, tensor: &Raw, index: usize) -> Raw {
        let (last, width) =
            (tensor.rank() - 1, tensor.shape()[tensor.rank() - 1] / self.devices.len());
        let mut slices = vec![Slice::full(); last];
        slices.push((index * width..(index + 1) * width).into());
        self.send(Cube::float_slice(tensor.clone(), &slices), index)
    }

    fn send(&self, tensor: Raw, index: usize) -> Raw {
        Cube::float_to_device(tensor, &self.devices[index].device)
    }

    /// A product on shard `index`. A `partial` one is of a part of the summed dimension, in f32.
    fn multiply(
        &self,
        index: usize,
        operands: impl IntoIterator<Item = Raw>,
        transposed: [bool; 2],
        shape: &[usize],
        partial: bool,
    ) -> Raw {
        let Installed { field, tree, .. } = *self.devices[index];
        let (tree, result) =
            if partial { (self.subtree, DType::F32) } else { (tree, self.precision.results) };
        let (shape, dtype) = (shape.into(), kernel_dtype(result).expect("a float"));
        let product = Product {
            field,
            in_fp8: false,
            order: Order::Tree(tree),
            transposed,
            shape,
            dtype,
            column_sums: None,
        };
        multiply(OP, product, operands, result)
    }

    /// `x` times the whole weight, or its transpose, where the shards cut the summed dimension.
    fn summed(
        &self,
        x: &Raw,
        weights: &[Raw],
        transposed: bool,
        shape: Shape,
        bias: Option<Raw>,
    ) -> Raw {
        let part = |(index, weight): (usize, &Raw)| {
            let operands = [self.scatter(x, index), weight.clone()];
            let part =
                self.send(self.multiply(index, operands, [false, transposed], &shape, true), 0);
            Cube::float_reshape(part, [&[1], &shape[..]].concat().into())
        };
        let parts = Cube::float_cat(weights.iter().enumerate().map(part).collect(), 0);
        let half = self.precision.results;
        let (nodes, dtype) = (self.subtree.nodes(), kernel_dtype(half).expect("a half type"));
        let inputs = [Role::Input, Role::Bias].into_iter().zip([parts].into_iter().chain(bias));
        launch("tree_sum", Op::TreeSum { nodes, dtype }, inputs, (shape, half))
    }

    /// The same, where the shards cut the result.
    fn joined(
        &self,
        x: &Raw,
        weights: &[Raw],
        transposed: bool,
        mut shape: Shape,
        bias: Option<Raw>,
    ) -> Raw {
        let last = shape.len() - 1;
        shape[last] /= weights.len();
        let part = |(index, weight): (usize, &Raw)| {
            let inputs = [self.send(x.clone(), index), weight.clone()]
                .into_iter()
                .chain(bias.iter().map(|bias| self.scatter(bias, index)));
            self.send(self.multiply(index, inputs, [false, transposed], &shape, false), 0)
        };
        Cube::float_cat(weights.iter().enumerate().map(part).collect(), last)
    }
}

/// Its inputs are the layer's input, each shard, and the bias if there is one.
struct Sharded {
    shards: Shards,
    input: Shape,
    shard: [usize; 2],
    whole: [usize; 2],
}

impl Function for Sharded {
    fn forward(&self, inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        let (count, mut shape) = (self.shards.devices.len(), self.input.clone());
        shape[self.input.len() - 1] = self.whole[1];
        let across_shards = if self.shards.axis == 0 { Shards::summed } else { Shards::joined };
        let y = across_shards(
            &self.shards,
            &inputs[0],
            &inputs[1..=count],
            false,
            shape,
            inputs.get(count + 1).cloned(),
        );
        convert(y, self.shards.precision.tensors)
    }

    fn operand(&self, index: usize, input: Raw) -> Raw {
        let factor = if index == 0 { Factor::Data } else { Factor::Parameter };
        self.shards.precision.operand(input, factor)
    }

    fn keeps_operands(&self) -> bool {
        self.shards.precision.is_mixed
    }

    fn reads(&self, index: usize, _: &[bool]) -> bool {
        index <= self.shards.devices.len()
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let (shards, inputs) = (&self.shards, pass.inputs.all());
        let dy = &shards.precision.operand(pass.gradient, Factor::Data);
        let dtype = shards.precision.tensors;
        let (x, weights) = (&inputs[0], &inputs[1..]);
        let across_shards = if shards.axis == 0 { Shards::joined } else { Shards::summed };
        let weight_gradient = |index: usize| {
            let operands = match shards.axis {
                0 => vec![shards.scatter(x, index), shards.send(dy.clone(), index)],
                _ => vec![shards.send(x.clone(), index), shards.scatter(dy, index)],
            };
            shards.multiply(index, operands, [true, false], &self.shard, false)
        };
        let gradient = |index: usize| match index {
            0 => across_shards(shards, dy, weights, true, self.input.clone(), None),
            _ if index <= weights.len() => weight_gradient(index - 1),
            _ => summed_as("bias_backward", dy.clone(), ([self.whole[1]].into(), dtype), 1.0),
        };
        pass.wanted
            .iter()
            .enumerate()
            .map(|(index, wanted)| wanted.then(|| convert(gradient(index), dtype)))
            .collect()
    }
}
