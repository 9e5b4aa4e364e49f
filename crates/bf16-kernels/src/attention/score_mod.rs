//! The masks and the bias of the scores, as one expression of their positions.

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::Attention;
use crate::expression::{Affine, Binary, Bound, Element, Expr, Graph, Kind, Scalar};
use crate::expression::{Source, Space, coalesce};

/// An expression on `[B, H, Lq, Lk]`, without its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    pub graph: Graph<bool>,
    /// The node that says whether a score is masked.
    pub masked: Option<u8>,
    /// The node that is added to it after that.
    pub bias: Option<u8>,
}

/// The same with its arguments. Its loads must lie inside their buffers.
#[derive(Clone, Debug)]
pub struct ScoreMod {
    pub terms: Terms,
    pub buffers: Vec<Handle>,
    pub words: Vec<u32>,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Evaluator {
    source: Source,
    #[cube(comptime)]
    masked: Option<u8>,
    #[cube(comptime)]
    pub(super) bias: Option<u8>,
}

#[cube]
impl Evaluator {
    /// Whether a score is masked, and its bias. It must exist.
    pub(super) fn at(&self, batch: u32, head: u32, query: u32, key: u32) -> (bool, f32) {
        let mut at = Sequence::<usize>::new();
        at.push(batch as usize);
        at.push(head as usize);
        at.push(query as usize);
        at.push(key as usize);
        let mut is_masked = false;
        let mut bias = 0.0f32;
        if comptime![self.masked.is_some()] {
            let lanes = self.source.lanes::<u32>(&at, comptime![self.masked.unwrap()]);
            is_masked = lanes[0usize] != 0;
        }
        if comptime![self.bias.is_some()] {
            let lanes = self.source.lanes::<f32>(&at, comptime![self.bias.unwrap()]);
            bias = lanes[0usize];
        }
        (is_masked, bias)
    }
}

impl Terms {
    /// Whether they change along `dim`.
    pub(super) fn varies_along(&self, dim: usize) -> bool {
        self.graph.shape()[dim] > 1 && self.graph.functions().iter().any(|at| at.strides[dim] != 0)
    }
}

impl ScoreMod {
    /// That of the problem's stored masks and bias, if it has any.
    pub(super) fn of_views(client: &Client, problem: &Attention, shape: &[usize]) -> Option<Self> {
        let masks = problem.masks.iter().map(|x| (&x.handle, Element::Int(x.dtype), x.affine()));
        let bias = problem.bias.iter().map(|x| (&x.handle, Element::Float(x.dtype), x.affine()));
        let views: Vec<(&Handle, Element, Affine)> = masks.chain(bias).collect();
        let load = |index: usize| Expr::load(index, views[index].1, shape, views[index].2.clone());
        let is_set = |index: usize| {
            let zero = Scalar::int(views[index].1.kind(), 0);
            let is_clear = load(index).with(Binary::Equal, zero);
            is_clear.with(Binary::Xor, Scalar::int(Kind::Bool, 1))
        };
        let masked = (0..problem.masks.len()).map(is_set).reduce(|x, y| x.binary(Binary::Or, &y));
        let bias = problem.bias.is_some().then(|| load(views.len() - 1));
        let (expr, [masked, bias]) = Expr::joined([masked, bias])?;
        let Bound { graph, buffers, words } = expr.bind(client, |&index| (views[index].0, 0));
        Some(Self { terms: Terms { graph, masked, bias }, buffers, words })
    }

    pub(super) fn address_type(&self) -> AddressType {
        let graph = &self.terms.graph;
        let reach = |at: &&Affine| {
            let range = at.range(graph.shape());
            range.start().unsigned_abs().max(range.end().unsigned_abs())
        };
        let is_short = graph.functions().iter().map(reach).all(|reach| reach < 1 << 31);
        if is_short { AddressType::U32 } else { AddressType::U64 }
    }

    pub(super) fn evaluator(&self, client: &Client, address_type: AddressType) -> EvaluatorLaunch {
        let Terms { ref graph, masked, bias } = self.terms;
        let (shape, functions) = (graph.shape(), graph.functions());
        let axes: Vec<_> = (0..4).flat_map(|dim| coalesce(shape, &[dim], &functions)).collect();
        let mut space = Space::new(&axes, 3, shape, &functions);
        space.address_type = address_type;
        let source = space.source(client, graph, &self.buffers, &self.words);
        EvaluatorLaunch::new(source, masked, bias)
    }
}
