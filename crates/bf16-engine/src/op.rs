//! Our operations as data. Two that are equal, on operands of equal layouts, launch the same kernels.

use bf16_autotune::gemm::Field;
use bf16_kernels::attention::{Masking, Terms};
use bf16_kernels::channel_norm::ChannelNorm;
use bf16_kernels::convolution::Convolution;
use bf16_kernels::expression::{Count, Element, Fusion, Graph, Map, Place, Reduction, Sizes, TopK};
use bf16_kernels::gemm::{Casts, KTree, Nodes};
use bf16_kernels::index::{Fault, Lookup};
use bf16_kernels::optimizer::Form;
use bf16_kernels::recurrent::Recurrence;
use bf16_kernels::resample::Resample;
use bf16_kernels::{Dtype, Softmax, View, attention};
use ordered_float::OrderedFloat;

/// A stored tensor.
pub type Tensor = View<Element>;

/// The name of an operand. An operation may have several of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Input,
    Lhs,
    Rhs,
    /// Of a product that is added to the first.
    SecondLhs,
    SecondRhs,
    /// Of operands that are FP8 codes.
    LhsScales,
    RhsScales,
    Bias,
    Query,
    Key,
    Value,
    Mask,
    Seed,
    Gamma,
    Table,
    Indices,
    /// Of a recurrent layer.
    State,
    ClassWeights,
    /// Of the forward pass.
    Output,
    Statistics,
    Totals,
    Gradient,
    /// The gradient that reaches the input by other paths.
    Addend,
    Weights,
    Master,
    Moment,
    Scale,
}

/// Each variant lists its operands, with the optional ones in brackets, and then its outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `Lhs`, `Rhs`, [`Bias`], [`SecondLhs`, `SecondRhs`], [`LhsScales`, `RhsScales`]; the result,
    /// and the column sums if asked.
    Product(Product),
    /// The same for each in turn. They run side by side where they can.
    Products(Box<[Product]>),
    /// The operands of a product or a convolution, and an `Input` for each buffer of an epilogue; the
    /// result only if that keeps it, the column sums if asked, and a bare buffer for each tensor that it stores.
    Fused(Box<(Op, Fusion)>),
    /// `Lhs`, `Rhs`, and `Indices` for the groups' ends. The rows are those of the left operand, or of
    /// both if that is transposed.
    GroupedProduct {
        transposed: [bool; 2],
        dtype: Dtype,
        field: Field,
        fault: Fault,
    },
    /// `Input`, `Weights`, two `State`s, [`Bias`]; the outputs of [`Recurrence::forward`].
    Recurrent {
        recurrence: Recurrence,
        field: Field,
        keeps: bool,
    },
    /// `Weights`, a `State` for the sums and one for any carries, two `Gradient`s; the outputs of
    /// [`Recurrence::backward`].
    RecurrentBackward {
        recurrence: Recurrence,
        field: Field,
    },
    /// An `Input` for each buffer of an expression; the codes and the scales of each FP8 operand.
    Casts(Casts),
    /// `Lhs` and `Rhs`, which are the pass's two operands, [`Bias`].
    Convolution {
        convolution: Convolution,
        /// Whether its result is a parameter's gradient, which has the same size in every step.
        is_for_parameter: bool,
        /// The kernels that may compute its products.
        field: Field,
    },
    /// An `Input` for each buffer of an expression; the result, and a maximum's indices if asked.
    Resample {
        resample: Resample,
        /// The expression and its root, once the launch has bound them.
        input: Option<(Graph<bool>, u8)>,
    },
    /// [`Gamma`], [two `Moment`s], and an `Input` for each buffer; the statistics, and with a
    /// momentum the two averages.
    ChannelStatistics {
        norm: ChannelNorm,
        epsilon: OrderedFloat<f32>,
        momentum: Option<OrderedFloat<f32>>,
        graph: Graph<bool>,
        root: u8,
    },
    /// `Statistics`, [`Gamma`], and an `Input` for each buffer; the corrections, and with a gamma the
    /// gradients of both parameters. The roots are the gradient, and its product with the input.
    ChannelCorrections {
        norm: ChannelNorm,
        graph: Graph<bool>,
        roots: [u8; 2],
    },
    /// `Input`, whose first dimension holds the shards' sums, [`Bias`].
    TreeSum {
        nodes: Nodes,
        dtype: Dtype,
    },
    /// `Query`, `Key`, `Value`, [`Bias`], [`Mask`s], [`Seed`]; the output and its statistics.
    Attention(Attend),
    /// The same, `Output`, `Statistics`, `Gradient`; three gradients, and the bias's if asked.
    AttentionBackward {
        attend: Attend,
        of_bias: Option<(Sizes, Dtype)>,
    },
    /// `Seed`; 1 for each weight of attention that its dropout keeps, and 0 for the others.
    KeptWeights {
        shape: Sizes,
        dropout: OrderedFloat<f64>,
    },
    /// `Input`.
    Softmax {
        kind: Softmax,
        dim: usize,
    },
    /// `Output`, `Gradient`.
    SoftmaxBackward {
        kind: Softmax,
        dim: usize,
    },
    /// `Input`, `Gamma`, [`Bias`]; the output and its statistics.
    Norm {
        centered: bool,
        epsilon: OrderedFloat<f32>,
    },
    /// The same on an expression, with an `Input` for each of its buffers. Its value is a last output.
    NormOfExpression {
        centered: bool,
        epsilon: OrderedFloat<f32>,
        graph: Graph<bool>,
        root: u8,
    },
    /// `Input`, `Gamma`, `Statistics`, `Gradient`, [`Addend`], [`Bias`]; the first `gradients` of the forward
    /// operands'.
    NormBackward {
        centered: bool,
        epsilon: OrderedFloat<f32>,
        gradients: usize,
    },
    /// The same with an expression for its gradient, and a `Gradient` for each of that one's buffers.
    NormBackwardOfExpression {
        centered: bool,
        epsilon: OrderedFloat<f32>,
        gradients: usize,
        graph: Graph<bool>,
        root: u8,
    },
    /// `Input`, `Indices`, [`ClassWeights`]; the statistics, the totals and the mean.
    CrossEntropy {
        labels: Labels,
        dtype: Dtype,
        fault: Fault,
    },
    /// The same, `Statistics`, `Totals`, `Gradient`. It may write over its input.
    CrossEntropyBackward(Labels),
    /// `Input`, `Indices`, [`ClassWeights`], [`Scale`]; the statistics. With a scale for each row it
    /// also gives the gradients of the rows' losses, which it may write over its input.
    RowLosses {
        labels: Labels,
        fault: Fault,
        has_gradients: bool,
    },
    /// `Input`, `Table`.
    Rotary {
        start: usize,
        is_backward: bool,
    },
    /// `Table`, `Indices`.
    Gather {
        lookup: Lookup,
        fault: Fault,
    },
    /// `Input`, `Indices`, [`Table`], which is otherwise zeros of shape `table`.
    ScatterAdd {
        lookup: Lookup,
        table: Sizes,
        fault: Fault,
    },
    /// `Indices`, which index each of `sizes` in turn; a copy in which each is in range.
    ClampIndices {
        sizes: Sizes,
        fault: Fault,
    },
    /// `Input`.
    RunningSum {
        dim: usize,
        is_reversed: bool,
    },
    /// `Gradient`s of one type; the f32 sum of all their squares.
    SumOfSquares,
    /// [`Scale`], and for each parameter `Gradient`, `Weights`, [`Master`], [`Moment`s], which it may
    /// write over; the new values of those.
    Step(Form),
    /// This and the rest take an `Input` for each buffer, and give bare buffers.
    Map(Map),
    Reduce(Reduction),
    TopK(TopK),
    Count(Count),
    ScanMasks {
        masking: Masking,
        terms: Terms,
    },
}

/// The types in which a launch stores its first output, where that is not the operation's to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stores {
    pub(crate) dtype: Dtype,
    /// Of a second copy, which follows the other outputs. Only some operations can make one.
    pub(crate) copy: Option<Dtype>,
    /// Of a norm's output, if its backward pass is to store that again, before the copy.
    pub(crate) repeated: Option<Dtype>,
}

impl Stores {
    pub(crate) const F32: Self = Self { dtype: Dtype::F32, copy: None, repeated: None };

    pub(crate) fn of(element: Element) -> Self {
        let Element::Float(dtype) = element else { return Self::F32 };
        Self { dtype, ..Self::F32 }
    }
}

impl Role {
    /// Whether kernels read such an operand in any float type, whatever those of the others.
    pub(crate) fn takes_any_float(self) -> bool {
        matches!(self, Self::Input | Self::Table | Self::Output | Self::Gradient)
    }
}

/// A matrix product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// The kernels that may compute it.
    pub field: Field,
    /// Its operands must have elements, and be matrices or rows that share the other operand.
    pub in_fp8: bool,
    pub order: Order,
    /// Whether the left operand is transposed first, and whether the right one is.
    pub transposed: [bool; 2],
    /// The result's shape. Batch dimensions that it lacks or has as 1 are summed over.
    pub shape: Sizes,
    pub dtype: Dtype,
    /// The type of a second output, which has the sums of the right operand's columns.
    pub column_sums: Option<Dtype>,
}

/// What decides the order of a product's sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The tuner's choice of kernel.
    Tuned,
    /// The sizes and the card alone, as the rules choose the kernel.
    Fixed,
    Tree(KTree),
}

/// All about a call of attention but its tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attend {
    pub engine: attention::Engine,
    pub scale: Option<OrderedFloat<f32>>,
    pub softcap: Option<OrderedFloat<f32>>,
    pub is_causal: bool,
    pub masked_score: OrderedFloat<f32>,
    pub is_quiet: bool,
    pub dropout: OrderedFloat<f64>,
    /// Whether a query whose scores are all minus infinity gives NaN, and not 0.
    pub is_nan_if_blind: bool,
    /// Whether a few queries may split their keys, if those are many.
    pub splits_keys: bool,
    /// The masks and the bias, once the launch has bound them. Each buffer is then a `Mask`.
    pub terms: Option<Terms>,
}

impl Attend {
    pub(crate) fn masking(&self, sizes: attention::Sizes) -> Masking {
        Masking::new(sizes, self.is_causal, *self.masked_score, self.is_nan_if_blind)
    }
}

/// How cross-entropy reads its targets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Labels {
    pub padding: Vec<i64>,
    pub smoothing: OrderedFloat<f32>,
}

impl Op {
    pub(crate) fn as_product(&self) -> Option<&Product> {
        let Self::Product(product) = self else { return None };
        Some(product)
    }

    /// Whether it is a matrix product, which can compute an expression of its result.
    pub(crate) fn takes_epilogue(&self) -> bool {
        match self {
            Self::Convolution { convolution, .. } => convolution.takes_epilogue(),
            _ => self.as_product().is_some(),
        }
    }

    /// Whether one launch can store its first output both in f32 and in a half type.
    pub(crate) fn writes_copies(&self) -> bool {
        matches!(self, Self::NormBackward { .. } | Self::Resample { .. })
    }

    /// Whether its outputs are small and outlive the large ones around them. Among those they would
    /// keep whole pages from the first layer's gradient, which is the largest tensor of all.
    pub(crate) fn has_lasting_outputs(&self) -> bool {
        matches!(self, Self::Convolution { is_for_parameter: true, .. })
    }

    /// Whether it writes over an operand of this name that nothing else holds.
    pub(crate) fn overwrites(&self, role: Role) -> bool {
        match self {
            Self::CrossEntropyBackward(_) | Self::RowLosses { has_gradients: true, .. } => {
                role == Role::Input
            }
            Self::Step(_) => matches!(role, Role::Weights | Role::Master | Role::Moment),
            _ => false,
        }
    }

    /// Whether a launch that fails may cost an operand of this name its values.
    pub(crate) fn may_write(&self, role: Role) -> bool {
        match self {
            Self::Map(map) => map.targets.iter().any(|target| target.place != Place::New),
            _ => self.overwrites(role),
        }
    }

    /// Whether its launches depend on where such operands lie in a buffer that they share.
    pub(crate) fn sees_neighbours(&self, role: Role) -> bool {
        matches!(
            (self, role),
            (Self::AttentionBackward { .. }, Role::Query | Role::Key | Role::Value)
        )
    }
}
