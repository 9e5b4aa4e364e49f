//! Where Burn hands over: each call goes to its module of `ops`, or on to stock Burn.

use std::any::Any;
use std::sync::{Arc, Once, OnceLock};

use bf16_kernels::index::Lookup;
use bf16_kernels::{Activation, Softmax};
use burn::backend::ops::{AttentionModuleOptions, FloatTensorOps};
use burn::backend::{
    Dispatch, DispatchDevice, DispatchTensor as Tensor, ExecutionError, TensorMetadata,
};
use burn::tensor::{DType, Device, FloatDType, IndexingUpdateOp as Update, IntDType, TensorData};
use burn_dispatch::overrides::{
    Argument, Capture, Composite, Deferrable, Deferred, Extremum, ImageOp, OpOverrides, Recurrent,
    Stock,
};

use crate::capture::{Graph, journal};
use crate::counters::counters;
use crate::error::{Error, invalid};
use crate::installed::Installed;
use crate::integers;
use crate::ops::attention::Scoring;
use crate::ops::{
    accept, activation, attention, cross_entropy, cumprod, extremum, images, lookup, matmul, norm,
    promoted, recurrent, rotary, softmax, sort, sum, widened_if_mixed,
};
use crate::optim::unrounded;
use crate::patterns;

/// Hooks Burn's operations and optimizers, once for the process.
pub(crate) fn install() -> Result<(), Error> {
    static HOOKED: OnceLock<bool> = OnceLock::new();
    let hook = || {
        burn_dispatch::overrides::install(&Hook).is_ok()
            && burn_optim::overrides::install(crate::optim::wrap).is_ok()
            && burn_optim::overrides::install_observer(&journal::Rates)
    };
    let taken =
        || invalid("another crate has installed overrides in Burn: use only one of the two");
    HOOKED.get_or_init(hook).then_some(()).ok_or_else(taken)
}

/// Tells each engine, while it lives, that this thread's sums are of gradients.
struct BackwardPass(Vec<Arc<Installed>>);

impl BackwardPass {
    fn announce(&self, has_started: bool) {
        for installed in &self.0 {
            installed.state.queue.tell(move |engine| engine.set_backward(has_started));
        }
    }
}

impl Drop for BackwardPass {
    fn drop(&mut self) {
        self.announce(false);
    }
}

struct Hook;

impl OpOverrides for Hook {
    fn mixed_precision(&self, device: &DispatchDevice) -> bool {
        Installed::on(device).is_some()
    }

    fn promotes(&self, device: &DispatchDevice) -> bool {
        Installed::is_mixed(device)
    }

    fn allows_checkpointing(&self, device: &DispatchDevice) -> bool {
        static TOLD: Once = Once::new();
        let is_ours = cfg!(feature = "fusion") && Installed::on(device).is_some();
        if is_ours {
            TOLD.call_once(|| {
                log::warn!(
                    "gradient_checkpointing has no effect on this device, where it would keep more \
                     than it frees: wrap each block in bf16_burn::checkpoint"
                );
            });
        }
        !is_ours
    }

    fn before_read(&self, _: &Tensor) {
        integers::warn_if_any();
    }

    fn staging_device(&self) -> Option<DispatchDevice> {
        Some(Device::flex().as_dispatch().clone())
    }

    fn synced(&self, device: &DispatchDevice) -> Result<(), ExecutionError> {
        integers::warn_if_any();
        Installed::on(device)
            .and_then(|installed| installed.state.faults.failure_since_sync())
            .map_or(Ok(()), Err)
    }

    fn capture(&self, device: &DispatchDevice) -> Option<Box<dyn Capture>> {
        Some(Box::new(Graph::on(device)?))
    }

    fn backward_pass(&self) -> Option<Box<dyn Any>> {
        let pass = BackwardPass(Installed::all());
        pass.announce(true);
        Some(Box::new(pass))
    }

    fn upload(&self, data: TensorData, dtype: DType, device: &DispatchDevice) -> Tensor {
        crate::upload::upload(data, dtype, device)
    }

    fn extremum(
        &self,
        x: &Tensor,
        dim: usize,
        kind: Extremum,
        indices: Option<IntDType>,
    ) -> Option<(Tensor, Tensor)> {
        extremum::call(x, dim, kind, indices)
    }

    fn sort(
        &self,
        x: &Tensor,
        dim: usize,
        is_descending: bool,
        indices: Option<IntDType>,
    ) -> Option<(Tensor, Tensor)> {
        sort::call(x, dim, is_descending, indices)
    }

    fn defer(&self, op: Deferrable<'_>, arguments: &[Argument<'_>]) -> Option<Arc<dyn Deferred>> {
        patterns::defer(op, arguments)
    }

    fn compute_deferred(&self, device: &DispatchDevice) {
        patterns::compute_own(device);
        #[cfg(feature = "fusion")]
        if let Some(installed) = Installed::on(device).filter(|_| journal::is_capturing()) {
            installed.state.queue.release();
        }
    }

    fn before_assignment(&self, x: &Tensor) {
        patterns::before_update(&x.device(), &x.shape());
    }

    fn unrepeated(&self, keys_and_values: [Argument<'_>; 2]) -> Option<[Tensor; 2]> {
        patterns::unrepeated(keys_and_values)
    }

    fn composite(&self, op: Composite<'_>) -> Option<Tensor> {
        match op {
            Composite::Silu { x } => activation::call("silu", Activation::Silu, &[x]),
            Composite::GeluTanh { x } => activation::call("gelu_tanh", Activation::GeluTanh, &[x]),
            Composite::SwiGlu { gate, value } => {
                activation::call("swiglu", Activation::Silu, &[gate, value])
            }
            Composite::LayerNorm { x, gamma, beta, epsilon } => {
                norm::layer_norm(x, gamma, beta, epsilon)
            }
            Composite::RmsNorm { x, gamma, epsilon } => norm::rms_norm(x, gamma, epsilon),
            Composite::Rotary { x, table, start } => rotary::call(x, table, start),
            Composite::LayerAttention { inputs, masks, min_float, quiet_softmax, dropout } => {
                let scoring = Scoring {
                    masked_score: min_float as f32,
                    quiet: quiet_softmax,
                    dropout,
                    ..Scoring::of(Default::default())
                };
                let [query, key, value] = &promoted(inputs.map(Tensor::clone).into())[..] else {
                    unreachable!()
                };
                attention::fused([query, key, value], masks, None, scoring)
                    .map(attention::Call::run)
            }
            Composite::CrossEntropy { logits, targets, weights, pad_tokens, smoothing } => {
                cross_entropy::Call { logits, targets, weights, pad_tokens, smoothing }.run(None)
            }
            Composite::Unrounded { weights, master } => Installed::on(&weights.device())
                .filter(|_| weights.dtype() == DType::F32)
                .map(|_| unrounded(weights.clone(), master.clone())),
        }
    }

    fn recurrent(&self, layer: Recurrent) -> Option<Vec<Tensor>> {
        recurrent::call(layer)
    }

    fn takes_image_op(&self, op: ImageOp<'_>, x: &Tensor) -> bool {
        images::takes(op, x)
    }

    fn image_op(&self, op: ImageOp<'_>, operands: Vec<Tensor>) -> Vec<Tensor> {
        images::run(op, operands)
    }

    fn linear(&self, x: Tensor, weight: Tensor, bias: Option<Tensor>) -> Tensor {
        matmul::linear(x, weight, bias)
    }

    fn float_matmul(&self, lhs: Tensor, rhs: Tensor) -> Tensor {
        matmul::matmul(lhs, rhs)
    }

    fn attention(
        &self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Option<Tensor>,
        bias: Option<Tensor>,
        options: AttentionModuleOptions,
    ) -> Tensor {
        attention::attention([query, key, value], mask, bias, options)
    }

    fn layer_norm(&self, x: Tensor, gamma: Tensor, beta: Option<Tensor>, epsilon: f64) -> Tensor {
        norm::layer_norm(&x, &gamma, beta.as_ref(), epsilon)
            .unwrap_or_else(|| Stock.layer_norm(x, gamma, beta, epsilon))
    }

    fn gelu(&self, x: Tensor) -> Tensor {
        activation::call("gelu", Activation::Gelu, &[&x]).unwrap_or_else(|| Stock.gelu(x))
    }

    fn relu(&self, x: Tensor) -> Tensor {
        activation::relu(x)
    }

    fn sigmoid(&self, x: Tensor) -> Tensor {
        activation::call("sigmoid", Activation::Sigmoid, &[&x]).unwrap_or_else(|| Stock.sigmoid(x))
    }

    fn softmax(&self, x: Tensor, dim: usize) -> Tensor {
        softmax::call(Softmax::Plain, &x, dim).unwrap_or_else(|| Stock.softmax(x, dim))
    }

    fn log_softmax(&self, x: Tensor, dim: usize) -> Tensor {
        softmax::call(Softmax::Log, &x, dim).unwrap_or_else(|| Stock.log_softmax(x, dim))
    }

    fn softmin(&self, x: Tensor, dim: usize) -> Tensor {
        match accept("softmin", &[&x]) {
            Some(_) => self.softmax(Dispatch::float_neg(x), dim),
            None => Stock.softmin(x, dim),
        }
    }

    fn float_add(&self, lhs: Tensor, rhs: Tensor) -> Tensor {
        sum::add(lhs, rhs)
    }

    #[cfg(not(feature = "fusion"))]
    fn with_scalar(
        &self,
        x: Tensor,
        scalar: burn::backend::Scalar,
        op: fn(Tensor, burn::backend::Scalar) -> Tensor,
    ) -> Tensor {
        crate::ops::unfused::with_scalar(x, scalar, op)
    }

    #[cfg(not(feature = "fusion"))]
    fn float_log1p(&self, x: Tensor) -> Tensor {
        crate::ops::unfused::log1p(x)
    }

    fn float_cast(&self, x: Tensor, dtype: FloatDType) -> Tensor {
        // Under `mixed` the engine counts those that cost a launch.
        let is_counted =
            |installed: Arc<Installed>| !(cfg!(feature = "fusion") && installed.options.mixed);
        if x.dtype() != dtype.into()
            && x.shape().num_elements() > 1
            && Installed::on(&x.device()).is_some_and(is_counted)
        {
            counters().casts += 1;
        }
        Stock.float_cast(x, dtype)
    }

    fn int_into_float(&self, x: Tensor, dtype: FloatDType) -> Tensor {
        integers::check(&x, dtype.into());
        Stock.int_into_float(x, dtype)
    }

    fn float_sum(&self, x: Tensor) -> Tensor {
        sum::sum(x, None).unwrap_or_else(|x| Stock.float_sum(*x))
    }

    fn float_sum_dim(&self, x: Tensor, dim: usize) -> Tensor {
        sum::sum(x, Some(&[dim])).unwrap_or_else(|x| Stock.float_sum_dim(*x, dim))
    }

    fn float_sum_dims(&self, x: Tensor, dims: &[usize]) -> Tensor {
        sum::sum(x, Some(dims)).unwrap_or_else(|x| Stock.float_sum_dims(*x, dims))
    }

    fn float_mean(&self, x: Tensor) -> Tensor {
        sum::mean(x, None).unwrap_or_else(|x| Stock.float_mean(*x))
    }

    fn float_mean_dim(&self, x: Tensor, dim: usize) -> Tensor {
        sum::mean(x, Some(&[dim])).unwrap_or_else(|x| Stock.float_mean_dim(*x, dim))
    }

    fn float_cumsum(&self, x: Tensor, dim: usize) -> Tensor {
        sum::cumsum(&x, dim).unwrap_or_else(|| Stock.float_cumsum(x, dim))
    }

    fn float_cumprod(&self, x: Tensor, dim: usize) -> Tensor {
        cumprod::call(x, dim)
    }

    fn embedding(&self, table: Tensor, ids: Tensor) -> Tensor {
        let rows = lookup::take("embedding", Lookup::Slices(0), &table, &ids);
        // A table that was loaded in a half type must not make the whole model half.
        widened_if_mixed(rows.unwrap_or_else(|| Stock.embedding(table, ids)))
    }

    fn float_select(&self, x: Tensor, dim: usize, indices: Tensor) -> Tensor {
        lookup::take("select", Lookup::Slices(dim), &x, &indices)
            .unwrap_or_else(|| Stock.float_select(x, dim, indices))
    }

    fn float_gather(&self, dim: usize, x: Tensor, indices: Tensor) -> Tensor {
        lookup::take("gather", Lookup::Elements(dim), &x, &indices)
            .unwrap_or_else(|| Stock.float_gather(dim, x, indices))
    }

    fn float_gather_nd(&self, x: Tensor, indices: Tensor) -> Tensor {
        lookup::take("gather_nd", Lookup::Coordinates, &x, &indices)
            .unwrap_or_else(|| Stock.float_gather_nd(x, indices))
    }

    fn float_select_assign(
        &self,
        x: Tensor,
        dim: usize,
        indices: Tensor,
        values: Tensor,
        update: Update,
    ) -> Tensor {
        lookup::put("select_assign", Lookup::Slices(dim), [&x, &values], &indices, update)
            .unwrap_or_else(|| Stock.float_select_assign(x, dim, indices, values, update))
    }

    fn float_scatter(
        &self,
        dim: usize,
        x: Tensor,
        indices: Tensor,
        values: Tensor,
        update: Update,
    ) -> Tensor {
        lookup::put("scatter", Lookup::Elements(dim), [&x, &values], &indices, update)
            .unwrap_or_else(|| Stock.float_scatter(dim, x, indices, values, update))
    }

    fn float_scatter_nd(
        &self,
        x: Tensor,
        indices: Tensor,
        values: Tensor,
        update: Update,
    ) -> Tensor {
        lookup::put("scatter_nd", Lookup::Coordinates, [&x, &values], &indices, update)
            .unwrap_or_else(|| Stock.float_scatter_nd(x, indices, values, update))
    }
}
