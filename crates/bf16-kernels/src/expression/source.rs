//! The device's side of an expression: its arguments, and the code that computes it at an index.
//!
//! A kernel asks for several neighbours along one axis at a time, which are its lanes.

#![allow(dead_code, reason = "only the expansions of its #[cube] items are called")]

use cubecl::ir::ExpandValue;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::affine::Axis;
use super::buffer::{Buffer, BufferArgument, convert};
use super::emit::{binary, choose, multiply_add, scalar, unary};
use super::function as f;
use super::graph::{Node, Role};
use super::{Affine, Element, Graph, Kind};
use crate::view::{ALIGNMENT, VECTOR_BYTES};

/// How the lanes of a leaf lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Access {
    /// All have the first one's value.
    Same,
    /// They are one aligned vector in memory.
    Packed,
    Apart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Input {
    Load {
        element: Element,
        guards: u64,
    },
    /// A load whose lanes the kernel hands over, after those of this many others.
    Given(usize),
    Position,
    Window,
}

/// All that a kernel's code depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Program {
    nodes: Vec<Node>,
    leaves: Vec<(Input, Access)>,
    lanes: usize,
    /// For each of the nodes that round to a half type, how the device stores that.
    halves: [ElemType; 2],
}

/// An affine function of the coordinates. Negative numbers wrap.
#[derive(CubeLaunch, CubeType)]
pub(crate) struct Address {
    offset: usize,
    strides: Sequence<usize>,
    /// From one lane to the next.
    step: usize,
    /// Of a window.
    len: usize,
    /// A bit for each axis that is known to have no stride.
    #[cube(comptime)]
    still: u32,
}

#[cube]
impl Address {
    pub(crate) fn of(&self, at: &Sequence<usize>) -> usize {
        let mut address = self.offset;
        #[unroll]
        for axis in 0..at.len() {
            if comptime![self.still >> axis & 1 == 0] {
                address += at[axis] * self.strides[axis];
            }
        }
        address
    }

    /// Lanes past `last` repeat it.
    fn of_lane(&self, first: usize, last: usize, #[comptime] lane: usize) -> usize {
        first + min(lane.runtime(), last) * self.step
    }

    fn holds(&self, value: usize) -> bool {
        value < self.len
    }
}

/// The axes of a launch, of which one is walked `lanes` elements at a time.
pub(crate) struct Space<'a> {
    pub(super) axes: &'a [Axis],
    pub(super) along: usize,
    pub(crate) lanes: usize,
    pub(crate) address_type: AddressType,
    /// The axes along which one unit moves. A load that stays along them is then issued once.
    pub(crate) walked: std::ops::Range<usize>,
}

impl<'a> Space<'a> {
    /// `functions` are those whose strides the axes hold.
    pub(crate) fn new(axes: &'a [Axis], along: usize, shape: &[usize], all: &[&Affine]) -> Self {
        let reach = |function: &&Affine| {
            let range = function.range(shape);
            range.start().unsigned_abs().max(range.end().unsigned_abs())
        };
        let reach = all.iter().map(reach).fold(shape.iter().product(), usize::max);
        let address_type = if reach < 1 << 31 { AddressType::U32 } else { AddressType::U64 };
        Self { axes, along, lanes: 1, address_type, walked: 0..0 }
    }

    /// Takes 16 bytes of the narrowest load at a time, if those divide the axis.
    pub(crate) fn take_vectors(&mut self, client: &Client, graph: &Graph<bool>) {
        let narrowest = graph.loads().map(|load| load.element.size()).min().unwrap_or(4);
        let widest = (VECTOR_BYTES / narrowest).min(ALIGNMENT);
        let widest = widest.min(client.properties().hardware.max_vector_size);
        let divides = |lanes: &usize| self.axes[self.along].size.is_multiple_of(*lanes);
        self.lanes = [widest, widest / 2].into_iter().find(divides).unwrap_or(1);
    }

    /// Whether the lanes of a function are neighbours that start at a multiple of their number.
    pub(super) fn is_packed(&self, function: usize, offset: isize) -> bool {
        let is_aligned = |value: isize| value % self.lanes as isize == 0;
        let fits = |(index, axis): (usize, &Axis)| match index == self.along {
            true => axis.strides[function] == 1,
            false => is_aligned(axis.strides[function]),
        };
        is_aligned(offset) && self.axes.iter().enumerate().all(fits)
    }

    /// Whether the last lanes run past the end of their axis.
    pub(super) fn is_ragged(&self) -> bool {
        !self.axes[self.along].size.is_multiple_of(self.lanes)
    }

    /// A function's argument. It counts in `unit`s of elements.
    pub(crate) fn address(
        &self,
        function: usize,
        offset: isize,
        unit: usize,
        len: usize,
    ) -> AddressLaunch {
        let wrapped = |value: isize| match self.address_type {
            AddressType::U32 => (value / unit as isize) as u32 as usize,
            AddressType::U64 => (value / unit as isize) as usize,
        };
        let stride = |(index, axis): (usize, &Axis)| {
            let elements = if index == self.along { self.lanes } else { 1 };
            wrapped(axis.strides[function] * elements as isize)
        };
        let step = wrapped(self.axes[self.along].strides[function]);
        let is_still = |&axis: &usize| self.axes[axis].strides[function] == 0;
        AddressLaunch::new(
            wrapped(offset),
            self.axes.iter().enumerate().map(stride).collect(),
            step,
            len,
            self.walked.clone().filter(is_still).map(|axis| 1 << axis).sum(),
        )
    }

    fn access(&self, graph: &Graph<bool>, index: usize) -> Access {
        let leaf = &graph.leaves[index];
        let is_packed = self.is_packed(index, leaf.at.offset);
        let stays = self.lanes == 1 || self.axes[self.along].strides[index] == 0;
        match leaf.role {
            Role::Window { len } if is_packed && len.is_multiple_of(self.lanes) => Access::Same,
            Role::Load { guards, .. }
                if bits_of(guards).any(|window| self.access(graph, window) == Access::Apart) =>
            {
                Access::Apart
            }
            _ if stays => Access::Same,
            Role::Load { buffer: has_room, .. } if is_packed && (has_room || !self.is_ragged()) => {
                Access::Packed
            }
            _ => Access::Apart,
        }
    }

    /// Whether load `ordinal` of `graph` is read as one vector, or one element if that is all.
    pub(super) fn loads_whole(&self, graph: &Graph<bool>, ordinal: usize) -> bool {
        let is_load = |&index: &usize| matches!(graph.leaves[index].role, Role::Load { .. });
        let index = (0..graph.leaves.len()).filter(is_load).nth(ordinal).expect("such a load");
        self.lanes == 1 || self.access(graph, index) == Access::Packed
    }

    /// The leaves of `graph` must be the axes' first functions.
    pub(crate) fn source(
        &self,
        client: &Client,
        graph: &Graph<bool>,
        buffers: &[Handle],
        words: &[u32],
    ) -> SourceLaunch {
        self.source_given(client, graph, (buffers, words), &[])
    }

    /// The same, where the kernel supplies the loads that `given` lists, in that order.
    pub(super) fn source_given(
        &self,
        client: &Client,
        graph: &Graph<bool>,
        (buffers, words): (&[Handle], &[u32]),
        given: &[usize],
    ) -> SourceLaunch {
        let (mut arguments, mut addresses) = (SequenceArg::new(), SequenceArg::new());
        let (mut leaves, mut buffers) = (Vec::new(), buffers.iter().enumerate());
        for (index, leaf) in graph.leaves.iter().enumerate() {
            let access = self.access(graph, index);
            let width = if access == Access::Packed { self.lanes } else { 1 };
            let (input, len) = match leaf.role {
                Role::Load { element, guards, .. } => {
                    let (ordinal, handle) = buffers.next().expect("a buffer for each load");
                    let place = given.iter().position(|&load| load == ordinal);
                    if place.is_none() {
                        arguments.push(BufferArgument::new(client, handle, element, width));
                    }
                    (place.map_or(Input::Load { element, guards }, Input::Given), 0)
                }
                Role::Position => (Input::Position, 0),
                Role::Window { len } => (Input::Window, len),
            };
            addresses.push(self.address(index, leaf.at.offset, width, len));
            leaves.push((input, access));
        }
        let program = Program::new(client, graph.nodes.clone(), leaves, self.lanes);
        SourceLaunch::new(arguments, addresses, words.iter().copied().collect(), program)
    }
}

impl Program {
    fn new(client: &Client, nodes: Vec<Node>, leaves: Vec<(Input, Access)>, lanes: usize) -> Self {
        let halves = [crate::Dtype::Bf16, crate::Dtype::F16].map(|half| half.storage(client));
        Self { nodes, leaves, lanes, halves }
    }
}

impl SourceLaunch {
    /// That of a kernel which has no expression to compute.
    pub(super) fn absent(client: &Client) -> Self {
        let program = Program::new(client, Vec::new(), Vec::new(), 1);
        Self::new(SequenceArg::new(), SequenceArg::new(), SequenceArg::new(), program)
    }
}

fn bits_of(mask: u64) -> impl Iterator<Item = usize> {
    (0..64 - mask.leading_zeros() as usize).filter(move |bit| mask >> bit & 1 == 1)
}

/// Adds the coordinates of `index` to `at`. `sizes` start with the innermost, and lack the outermost.
#[cube]
pub(crate) fn split(index: usize, sizes: &Sequence<usize>, at: &mut Sequence<usize>) {
    let mut rest = index;
    #[unroll]
    for axis in 0..sizes.len() {
        at.push(rest % sizes[axis]);
        rest /= sizes[axis];
    }
    at.push(rest);
}

#[derive(CubeLaunch, CubeType)]
pub(crate) struct Source {
    buffers: Sequence<Buffer>,
    addresses: Sequence<Address>,
    words: Sequence<u32>,
    #[cube(comptime)]
    program: Program,
}

#[cube]
impl Source {
    /// The lanes of node `root`, converted to `A`.
    pub(crate) fn lanes<A: Numeric>(
        &self,
        at: &Sequence<usize>,
        #[comptime] root: u8,
    ) -> Sequence<A> {
        self.lanes_up_to::<A>(at, comptime![self.program.lanes - 1].runtime(), root)
    }

    /// The same where only those up to `last` exist. The others may be anything.
    #[allow(unused_variables)]
    pub(crate) fn lanes_up_to<A: Numeric>(
        &self,
        at: &Sequence<usize>,
        last: usize,
        #[comptime] root: u8,
    ) -> Sequence<A> {
        intrinsic!(|scope| {
            let value = self.evaluate(scope, at, last).swap_remove(root as usize);
            let mut lanes = Sequence::<A>::__expand_new(scope);
            for lane in 0..self.program.lanes {
                let converted = convert::<A>(scope, value.kind, value.lane(lane));
                lanes.__expand_push_method(scope, converted);
            }
            lanes
        })
    }
}

/// A node's value: one for each lane, or one for all.
#[derive(Clone)]
pub(super) struct Register {
    pub(super) kind: Kind,
    lanes: Vec<ExpandValue>,
}

impl Register {
    pub(super) fn lane(&self, lane: usize) -> ExpandValue {
        self.lanes[lane.min(self.lanes.len() - 1)]
    }

    /// Applies `function` to the lanes of `operands`.
    fn from_lanes<const N: usize>(
        operands: [&Self; N],
        function: impl Fn([ExpandValue; N]) -> (Kind, ExpandValue),
    ) -> Self {
        let count = operands.iter().map(|operand| operand.lanes.len()).max().unwrap_or(1);
        let (kinds, lanes): (Vec<_>, _) =
            (0..count).map(|lane| function(operands.map(|operand| operand.lane(lane)))).unzip();
        Self { kind: kinds[0], lanes }
    }
}

impl SourceExpand {
    /// Emits the code of every node. Only the lanes up to `last` exist.
    pub(super) fn evaluate(
        &self,
        scope: &Scope,
        at: &SequenceExpand<usize>,
        last: NativeExpand<usize>,
    ) -> Vec<Register> {
        self.evaluate_given(scope, at, last, &[])
    }

    /// The same, with the f32 lanes of each given load, one load after another.
    pub(super) fn evaluate_given(
        &self,
        scope: &Scope,
        at: &SequenceExpand<usize>,
        last: NativeExpand<usize>,
        given: &[ExpandValue],
    ) -> Vec<Register> {
        let leaves = self.leaves(scope, at, last, given);
        let word = |index: usize| self.words.iter_cloned().nth(index).expect("two for a scalar");
        let mut nodes: Vec<Register> = Vec::new();
        for &node in &self.program.nodes {
            let of = |index: u8| &nodes[index as usize];
            let words = |index: u8| [0, 1].map(|half| word(2 * index as usize + half));
            nodes.push(match node {
                Node::Leaf(index) => leaves[index as usize].clone(),
                Node::Scalar(kind, index) => {
                    Register { kind, lanes: vec![scalar(scope, kind, words(index))] }
                }
                Node::Random(leaf, stream) => {
                    Register::from_lanes([&leaves[leaf as usize]], |[at]| {
                        let [low, high] = words(stream);
                        let at = convert::<usize>(scope, Kind::Int, at);
                        (Kind::Int, f::random::expand(scope, at, low, high).into())
                    })
                }
                Node::Unary(function, x) => Register::from_lanes([of(x)], |[value]| {
                    unary(scope, function, of(x).kind, value)
                }),
                Node::Binary(function, x, y) => Register::from_lanes([of(x), of(y)], |values| {
                    binary(scope, function, of(x).kind, values)
                }),
                Node::MultiplyAdd(x, y, z) => {
                    Register::from_lanes([x, y, z].map(of), |[x, y, z]| {
                        (
                            Kind::Float,
                            multiply_add::expand(scope, x.into(), y.into(), z.into()).into(),
                        )
                    })
                }
                Node::Select(holds, x, y) => {
                    Register::from_lanes([holds, x, y].map(of), |values| {
                        (of(x).kind, choose(scope, of(x).kind, values))
                    })
                }
                Node::Convert(element, x) => Register::from_lanes([of(x)], |[value]| {
                    let storage = match element {
                        Element::Float(crate::Dtype::Bf16) => self.program.halves[0],
                        Element::Float(crate::Dtype::F16) => self.program.halves[1],
                        Element::Float(dtype) => dtype.native(),
                        Element::Int(storage) | Element::Bool(storage) => storage,
                    };
                    (
                        element.kind(),
                        super::buffer::round(scope, element, storage, of(x).kind, value),
                    )
                }),
            });
        }
        nodes
    }

    fn leaves(
        &self,
        scope: &Scope,
        at: &SequenceExpand<usize>,
        last: NativeExpand<usize>,
        given: &[ExpandValue],
    ) -> Vec<Register> {
        let Program { leaves, lanes, .. } = &self.program;
        let address = |index: usize| self.addresses.__expand_index_method(scope, index.into());
        let places = |index: usize| {
            let first = address(index).__expand_of_method(scope, at);
            let later = |lane| address(index).__expand_of_lane_method(scope, first, last, lane);
            let count = if leaves[index].1 == Access::Apart { *lanes } else { 1 };
            let lanes = [first].into_iter().chain((1..count).map(later)).map(Into::into).collect();
            Register { kind: Kind::Int, lanes }
        };
        let without_loads = |(index, (input, _)): (usize, &(Input, Access))| match input {
            Input::Window => Register::from_lanes([&places(index)], |[value]| {
                (Kind::Bool, address(index).__expand_holds_method(scope, value.into()).into())
            }),
            Input::Given(place) => {
                Register { kind: Kind::Float, lanes: given[place * lanes..][..*lanes].into() }
            }
            _ => places(index),
        };
        let mut registers: Vec<_> = leaves.iter().enumerate().map(without_loads).collect();
        let mut ordinal = 0usize;
        for (index, (input, _)) in leaves.iter().enumerate() {
            let Input::Load { element, guards } = *input else { continue };
            let buffer = self.buffers.__expand_index_method(scope, ordinal.into());
            ordinal += 1;
            // Where a window fails, the load takes the buffer's first element, and nothing uses it.
            let places = bits_of(guards).fold(registers[index].clone(), |places, window| {
                Register::from_lanes([&registers[window], &places], |[holds, place]| {
                    (Kind::Int, guarded::expand(scope, holds.into(), place.into()).into())
                })
            });
            let lanes = places.lanes.into_iter().flat_map(|at| buffer.load(scope, at.into()));
            registers[index] = Register { kind: element.kind(), lanes: lanes.collect() };
        }
        registers
    }
}

#[cube]
fn guarded(holds: bool, place: usize) -> usize {
    select(holds, place, 0usize)
}
