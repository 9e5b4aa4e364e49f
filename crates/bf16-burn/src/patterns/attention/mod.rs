//! Attention that is written as a product, changes to its scores, a softmax and another product.

mod draw;
mod fused;
mod terms;
mod trace;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bf16_kernels::attention::WIDEST_HEAD;
use burn::tensor::{DType, Shape};
use burn_dispatch::overrides::Deferrable;
use smallvec::smallvec;

pub(super) use self::draw::Draw;
pub(super) use self::fused::Attention;
use self::fused::Operand;
use self::terms::Terms;
pub(super) use self::trace::Trace;
use super::node::Value;
use super::source::Source;
use super::{Call, Meaning};

const NAME: &str = "attention";
const TOO_WIDE: &str = "its head dimension is over 256";

/// Queries times transposed keys.
struct Product {
    queries: Value,
    keys: Operand,
    shape: Shape,
    /// The type that its operands are rounded to.
    rounded: DType,
    /// Whether a fused kernel has taken it, and whether it has been computed since.
    is_fused: AtomicBool,
    is_read_too: AtomicBool,
}

/// A step from a product towards its weights. Reshapes keep the keys last, so rows stay rows.
#[derive(Clone)]
pub(super) struct Scores {
    product: Arc<Product>,
    stage: Stage,
    /// Of the dot products, or with a cap of their `tanh`.
    scale: f64,
    /// The factor of the dot products inside a `tanh`.
    inner_scale: Option<f64>,
    terms: Terms,
    /// The shape that says which rows are one head's queries. The first mask or the softmax settles it.
    frame: Option<Shape>,
    weighting: Weighting,
}

#[derive(Clone)]
enum Stage {
    Scores,
    /// These spell a softmax out. Each holds the tensor that it is to be combined with.
    Detached(Value),
    Maxima(Value),
    Shifted,
    Powers,
    Sums(Value),
    Weights,
}

/// What the softmax and the ops after it do.
#[derive(Clone)]
struct Weighting {
    is_quiet: bool,
    draw: Option<Draw>,
    gain: f64,
    /// Whether the masked weights are set to 0, which is how models mend a query that sees no key.
    zeroes_masked: bool,
}

pub(super) fn follow(call: &Call) -> Option<Meaning> {
    if let Some(draw) = draw::follow(call) {
        return Some(Meaning::Draw(draw));
    }
    let found = call.meanings.iter().enumerate().find_map(|(place, meaning)| match meaning {
        Some(Meaning::Scores(scores)) => Some((place, scores)),
        _ => None,
    });
    let followed = match (found, call.op) {
        (Some((0, weights @ Scores { stage: Stage::Weights, .. })), Deferrable::Matmul) => {
            return Attention::of(weights, call).map(Box::new).map(Meaning::Attention);
        }
        (_, Deferrable::Matmul) => return Scores::begin(call).map(Meaning::Scores),
        (Some((place, scores)), _) => scores.clone().followed(call, place),
        (None, _) => None,
    };
    match &followed {
        Some(Scores { stage: Stage::Weights, frame: Some(frame), .. }) => {
            draw::expect(&call.result.shape, frame)
        }
        Some(_) => {}
        None => trace::note(call, found.map(|(_, scores)| scores)),
    }
    followed.map(Meaning::Scores)
}

impl Scores {
    fn begin(call: &Call) -> Option<Self> {
        let shape = &call.result.shape;
        if call.operands[0].shape()[shape.len() - 1] > WIDEST_HEAD {
            call.operands.iter().for_each(|operand| drop(operand.as_input()));
            trace::note(call, None);
            Trace::new(shape, false, Some(TOO_WIDE)).leave();
            return None;
        }
        let [queries, keys] = [0, 1].map(|index| call.operands[index].as_input());
        trace::note(call, None);
        // Half tensors that are widened for their product give the same dot products as they are.
        let narrow = [&queries, &keys].map(|x| Source::of(x).tensor.dtype());
        let dtype = if narrow[0] == narrow[1] { narrow[0] } else { call.result.dtype };
        let rounded = call.installed.precision(dtype)?.operands;
        (rounded != DType::F32 && queries.shape().num_elements() > 0).then_some(())?;
        Some(Self {
            product: Product::new(queries, Operand::new(keys, shape), shape, rounded),
            stage: Stage::Scores,
            scale: 1.0,
            inner_scale: None,
            terms: Terms::default(),
            frame: None,
            weighting: Weighting { is_quiet: false, draw: None, gain: 1.0, zeroes_masked: false },
        })
    }

    /// After `call`, of which this is operand `place`.
    fn followed(mut self, call: &Call, place: usize) -> Option<Self> {
        use Deferrable::*;
        let (own, shape) = (&call.operands[place], &call.result.shape);
        let (from, last) = (own.shape(), shape.len() - 1);
        let is_elementwise = from == *shape;
        // The stage of the second of two operands, if it is to be combined with the first.
        let partner = || match call.meanings.get(1) {
            Some(Some(Meaning::Scores(other))) if place == 0 => Some(&other.stage),
            _ => None,
        };
        self.stage = match (&self.stage, call.op) {
            (_, Cast(_)) => self.stage.clone(),
            (Stage::Scores | Stage::Weights, _) if is_reshape(call.op, &from, shape) => {
                self.stage.clone()
            }
            (Stage::Scores, Detach) => Stage::Detached(own.clone()),
            (Stage::Maxima(_), Detach) => self.stage.clone(),
            (Stage::Scores, MaxDim(dim)) if dim == last => Stage::Maxima(own.clone()),
            (Stage::Detached(of), MaxDim(dim)) if dim == last => Stage::Maxima(of.clone()),
            (Stage::Scores, Sub) if matches!(partner(), Some(Stage::Maxima(of)) if of.is(own)) => {
                Stage::Shifted
            }
            (Stage::Shifted, Exp) => Stage::Powers,
            (Stage::Powers, SumDim(dim)) if dim == last => Stage::Sums(own.clone()),
            (Stage::Powers, Div) if matches!(partner(), Some(Stage::Sums(of)) if of.is(own)) => {
                Stage::Weights
            }
            (Stage::Scores | Stage::Shifted, Softmax(dim)) if dim == last => Stage::Weights,
            (Stage::Scores, QuietSoftmax(dim)) if dim == last => {
                self.weighting.is_quiet = true;
                Stage::Weights
            }
            (Stage::Scores, _) if is_elementwise => self.change_scores(call, place)?,
            (Stage::Weights, _) if is_elementwise => self.change_weights(call, place)?,
            _ => return None,
        };
        if matches!(self.stage, Stage::Weights) || !self.terms.is_empty() {
            self.frame.get_or_insert_with(|| self.product.frame(shape));
        }
        Some(self)
    }

    fn change_scores(&mut self, call: &Call, place: usize) -> Option<Stage> {
        if let Some(factor) = call.factor() {
            self.scale *= factor;
            self.terms.scale(factor);
        } else if let Deferrable::Tanh = call.op {
            (self.terms.is_empty() && self.inner_scale.is_none()).then_some(())?;
            self.inner_scale = Some(std::mem::replace(&mut self.scale, 1.0));
        } else if let (Deferrable::Mul, _) | (Deferrable::Div, 0) = (call.op, place) {
            (self.terms.is_empty() && self.inner_scale.is_none()).then_some(())?;
            self.product = self.product.scaled(call, &call.operands[1 - place])?;
        } else {
            self.terms.add(call, place)?;
        }
        Some(Stage::Scores)
    }

    fn change_weights(&mut self, call: &Call, place: usize) -> Option<Stage> {
        let weighting = &mut self.weighting;
        match (call.op, call.meanings.get(1 - place.min(1))) {
            (Deferrable::Mul, Some(Some(Meaning::Draw(draw))))
                if weighting.draw.is_none()
                    && draw.fits(&call.result.shape, self.frame.as_ref()?) =>
            {
                (weighting.draw, weighting.gain) = (Some(draw.clone()), weighting.gain * draw.gain)
            }
            (Deferrable::MaskFill(value), _) if value.elem::<f64>() == 0.0 => {
                self.terms.hide_only(&call.operands[1], &call.result.shape).then_some(())?;
                weighting.zeroes_masked = true;
            }
            _ => weighting.gain *= call.factor()?,
        }
        Some(Stage::Weights)
    }

    /// What to note once these have been computed as they are written.
    pub(super) fn into_trace(self) -> Trace {
        let is_weights = matches!(self.stage, Stage::Weights);
        let trace = Trace::new(&self.product.shape, is_weights, None);
        if self.product.is_fused.load(Ordering::Relaxed) {
            trace.after_fusion(self.product)
        } else {
            trace
        }
    }
}

impl Product {
    fn new(queries: Value, keys: Operand, shape: &Shape, rounded: DType) -> Arc<Self> {
        let (is_fused, is_read_too) = Default::default();
        Arc::new(Self { queries, keys, shape: shape.clone(), rounded, is_fused, is_read_too })
    }

    /// A `factor` that is the same for all keys, as a temperature is, can scale the queries instead.
    fn scaled(&self, call: &Call, factor: &Value) -> Option<Arc<Self>> {
        let (shape, ones) = (factor.shape(), Shape::from(vec![1; self.shape.len()]));
        let is_by_row = call.result.shape == self.shape && shape.last() == Some(&1);
        let factor = match shape.num_elements() {
            1 => factor.as_input().then(Deferrable::Reshape(&ones)),
            _ => is_by_row.then(|| factor.as_input())?,
        };
        let queries = Value::unasked(call.op, smallvec![self.queries.clone(), factor])?;
        Some(Self::new(queries, self.keys.clone(), &self.shape, self.rounded))
    }

    /// `shape`, unless some of its matrices would span two matrices of keys.
    fn frame(&self, shape: &Shape) -> Shape {
        let fits = shape.len() >= 2 && self.keys.rows().is_multiple_of(shape[shape.len() - 2]);
        if fits { shape.clone() } else { self.shape.clone() }
    }
}

/// Whether `op` keeps the order of the elements, and the keys last.
fn is_reshape(op: Deferrable, from: &[usize], to: &[usize]) -> bool {
    let keeps_order = |axes: &[usize]| axes.iter().filter(|&&dim| from[dim] > 1).is_sorted();
    let is_in_order = match op {
        Deferrable::Reshape(_) => true,
        Deferrable::Permute(axes) => keeps_order(axes),
        Deferrable::SwapDims(first, second) => {
            let mut axes = Vec::from_iter(0..from.len());
            axes.swap(first, second);
            keeps_order(&axes)
        }
        _ => false,
    };
    is_in_order && from.last() == to.last()
}
