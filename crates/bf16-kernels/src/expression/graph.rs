//! An expression as a list of nodes, and the ways to build one.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::{SmallVec, smallvec};

use super::affine::through_view;
use super::{Affine, Binary, Element, Kind, Sizes, Unary};

/// One step of an expression. Its operands are earlier nodes, by their places in the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Leaf(u8),
    Scalar(Kind, u8),
    /// The bits at a leaf's position, in the stream that a scalar names.
    Random(u8, u8),
    Unary(Unary, u8),
    Binary(Binary, u8, u8),
    /// The product of the first two plus the third, with one rounding.
    MultiplyAdd(u8, u8, u8),
    /// The second where the first holds, and otherwise the third.
    Select(u8, u8, u8),
    /// The value that storing an element and loading it again would give.
    Convert(Element, u8),
}

/// An affine function of the index, and what is made of its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Leaf<B> {
    pub(super) at: Affine,
    pub(super) role: Role<B>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role<B> {
    /// The element at that place. `guards` has a bit for each window that must hold for it to exist.
    Load { buffer: B, element: Element, guards: u64 },
    /// The value itself.
    Position,
    /// Whether the value lies from 0 up to `len`.
    Window { len: usize },
}

/// All that an expression is, but for the values of its scalars. `B` names a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Graph<B> {
    pub(super) shape: Sizes,
    pub(super) nodes: Vec<Node>,
    pub(super) leaves: Vec<Leaf<B>>,
}

/// A number that a kernel takes as an argument.
#[derive(Clone, Copy, Debug)]
pub struct Scalar {
    kind: Kind,
    pub(super) bits: u64,
    /// Copies share it. Sharing by value would make a kernel depend on its arguments.
    serial: u64,
}

impl Scalar {
    pub fn float(value: f32) -> Self {
        Self::new(Kind::Float, value.to_bits().into())
    }

    /// `value` in the registers of `kind`.
    pub fn int(kind: Kind, value: i64) -> Self {
        match kind {
            Kind::Float => Self::float(value as f32),
            Kind::Bool => Self::new(kind, (value != 0).into()),
            Kind::Int | Kind::Long => Self::new(kind, value as u64),
        }
    }

    fn new(kind: Kind, bits: u64) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        Self { kind, bits, serial: SERIAL.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn is_zero(self) -> bool {
        self.bits == 0
    }
}

/// A load, as its planner sees it.
pub struct Load<'a, B> {
    pub buffer: &'a B,
    pub element: Element,
    pub at: &'a Affine,
    /// Whether only some indices read it.
    pub is_guarded: bool,
}

/// A value for each index of a shape.
#[derive(Clone, Debug)]
pub struct Expr<B> {
    pub(super) graph: Graph<B>,
    pub(super) scalars: SmallVec<[Scalar; 2]>,
    pub(super) root: u8,
}

impl<B> Graph<B> {
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn loads(&self) -> impl Iterator<Item = Load<'_, B>> {
        self.leaves.iter().filter_map(|Leaf { at, role }| match *role {
            Role::Load { ref buffer, element, guards } => {
                Some(Load { buffer, element, at, is_guarded: guards != 0 })
            }
            _ => None,
        })
    }

    /// Whether computing an element takes much longer than loading it.
    pub fn is_costly(&self) -> bool {
        use Unary::*;
        self.nodes.iter().any(|node| match node {
            Node::Unary(function, _) => {
                !matches!(function, Abs | Not | Round | Floor | Ceil | Trunc | IsNan | IsInf)
            }
            Node::Binary(function, ..) => {
                matches!(function, Binary::Rem | Binary::Pow | Binary::ArcTan2 | Binary::Hypot)
            }
            node => matches!(node, Node::Random(..)),
        })
    }

    /// The function of each leaf.
    pub(crate) fn functions(&self) -> Vec<&Affine> {
        self.leaves.iter().map(|leaf| &leaf.at).collect()
    }

    /// The dimensions in the order of the largest load's memory, outermost first.
    pub fn order(&self) -> Sizes {
        let smallness = |load: &Load<B>| std::cmp::Reverse(load.at.distinct(&self.shape));
        let largest = self.loads().min_by_key(smallness);
        largest.map_or_else(|| (0..self.shape.len()).collect(), |load| load.at.order())
    }
}

impl<B> std::ops::Deref for Expr<B> {
    type Target = Graph<B>;

    fn deref(&self) -> &Graph<B> {
        &self.graph
    }
}

impl<B: Clone + PartialEq> Expr<B> {
    pub fn load(buffer: B, element: Element, shape: &[usize], at: Affine) -> Self {
        Self::of_leaf(shape, Leaf { at, role: Role::Load { buffer, element, guards: 0 } })
    }

    /// The values of `at`, which must not be negative, as `element`.
    pub fn position(shape: &[usize], at: Affine, element: Element) -> Self {
        Self::of_leaf(shape, Leaf { at, role: Role::Position }).convert(element)
    }

    pub fn constant(shape: &[usize], value: Scalar) -> Self {
        let mut nodes = Vec::with_capacity(8);
        nodes.push(Node::Scalar(value.kind, 0));
        let graph = Graph { shape: shape.into(), nodes, leaves: Vec::new() };
        Self { graph, scalars: smallvec![value], root: 0 }
    }

    /// An i32 of random bits, which depend only on `stream` and the row-major index.
    pub fn random(shape: &[usize], stream: u64) -> Self {
        let leaf = Leaf { at: Affine::row_major(shape), role: Role::Position };
        let graph =
            Graph { shape: shape.into(), nodes: vec![Node::Random(0, 0)], leaves: vec![leaf] };
        Self { graph, scalars: smallvec![Scalar::new(Kind::Long, stream)], root: 0 }
    }

    fn of_leaf(shape: &[usize], leaf: Leaf<B>) -> Self {
        let mut nodes = Vec::with_capacity(8);
        nodes.push(Node::Leaf(0));
        let graph = Graph { shape: shape.into(), nodes, leaves: vec![leaf] };
        Self { graph, scalars: SmallVec::new(), root: 0 }
    }

    pub fn unary(self, function: Unary) -> Self {
        let node = Node::Unary(function, self.root);
        self.topped(node)
    }

    /// Converts to the kind of `element`, and rounds or wraps to it.
    pub fn convert(self, element: Element) -> Self {
        let node = Node::Convert(element, self.root);
        self.topped(node)
    }

    /// The same f32, which the compiler cannot contract with the arithmetic that follows.
    pub fn settled(self) -> Self {
        self.with(Binary::Xor, Scalar { kind: Kind::Float, bits: 0, serial: 0 })
    }

    /// The operands must have one shape, as in all that follows.
    pub fn binary(mut self, function: Binary, right: &Self) -> Self {
        let node = Node::Binary(function, self.root, self.absorb(right));
        self.topped(node)
    }

    pub fn with(mut self, function: Binary, right: Scalar) -> Self {
        let scalar = Node::Scalar(right.kind, self.add_scalar(right));
        let node = Node::Binary(function, self.root, self.add_node(scalar));
        self.topped(node)
    }

    /// This float times `factor`, plus `term`, with one rounding.
    pub fn multiply_add(mut self, factor: &Self, term: &Self) -> Self {
        let node = Node::MultiplyAdd(self.root, self.absorb(factor), self.absorb(term));
        self.topped(node)
    }

    /// `chosen` where `condition` holds, and this elsewhere.
    pub fn unless(mut self, condition: &Self, chosen: &Self) -> Self {
        let node = Node::Select(self.absorb(condition), self.absorb(chosen), self.root);
        self.topped(node)
    }

    /// This, with `piece` in place of its elements at `ranges`.
    pub fn patched(self, ranges: &[Range<usize>], mut piece: Self) -> Self {
        let (shape, mut inside, mut windows) = (&self.graph.shape, None, 0);
        piece.graph.shape = shape.clone();
        for Leaf { at, .. } in &mut piece.graph.leaves {
            let skipped =
                ranges.iter().zip(&at.strides).map(|(range, by)| range.start as isize * by);
            at.offset -= skipped.sum::<isize>();
        }
        let value = piece.root;
        for (dim, range) in ranges.iter().enumerate().filter(|(dim, at)| at.len() < shape[*dim]) {
            let strides = (0..shape.len()).map(|other| (other == dim).into()).collect();
            let at = Affine { offset: -(range.start as isize), strides };
            let leaf = piece.graph.leaves.len() as u8;
            piece.graph.leaves.push(Leaf { at, role: Role::Window { len: range.len() } });
            windows |= 1 << leaf;
            let holds = piece.add_node(Node::Leaf(leaf));
            let both = |earlier| piece.add_node(Node::Binary(Binary::And, earlier, holds));
            inside = Some(inside.map_or(holds, both));
        }
        let Some(inside) = inside else { return piece };
        for leaf in &mut piece.graph.leaves {
            if let Role::Load { guards, .. } = &mut leaf.role {
                *guards |= windows;
            }
        }
        let node = Node::Select(inside, value, piece.absorb(&self));
        piece.topped(node)
    }

    /// Repeats the dimensions of size 1. The rank must be that of `shape`.
    pub fn broadcast(mut self, shape: &[usize]) -> Self {
        // Their strides are 0 already.
        self.graph.shape.copy_from_slice(shape);
        self
    }

    /// A view of this expression's result: `home` is where the result would lie in memory, and
    /// `view` is the view's place there. `None` if a leaf would not be affine.
    pub fn viewed(&self, home: &Affine, shape: &[usize], view: &Affine) -> Option<Self> {
        let functions: SmallVec<[_; 8]> = self.leaves.iter().map(|leaf| &leaf.at).collect();
        let functions = through_view(&functions, (&self.shape, home), (shape, view))?;
        let mut viewed = self.clone();
        viewed.graph.shape = shape.into();
        viewed.graph.leaves.iter_mut().zip(functions).for_each(|(leaf, at)| leaf.at = at);
        Some(viewed)
    }

    /// Adds the nodes of `other` that this lacks, and returns the place of its result.
    pub fn absorb(&mut self, other: &Self) -> u8 {
        debug_assert_eq!(self.shape, other.shape);
        let mut leaves: SmallVec<[u8; 16]> = smallvec![0; other.leaves.len()];
        // Loads come last, as they refer to windows.
        for takes_loads in [false, true] {
            for (index, leaf) in other.leaves.iter().enumerate() {
                if matches!(leaf.role, Role::Load { .. }) == takes_loads {
                    let mut leaf = leaf.clone();
                    if let Role::Load { guards, .. } = &mut leaf.role {
                        let held = (0..leaves.len()).filter(|window| *guards >> window & 1 == 1);
                        *guards = held.fold(0, |all, window| all | 1 << leaves[window]);
                    }
                    leaves[index] = place_in(&mut self.graph.leaves, leaf);
                }
            }
        }
        let mut nodes: SmallVec<[u8; 64]> = SmallVec::new();
        for &node in &other.nodes {
            let mut scalar = |index: u8| self.add_scalar(other.scalars[index as usize]);
            let (leaf, moved) = (|at: u8| leaves[at as usize], |at: u8| nodes[at as usize]);
            let node = match node {
                Node::Leaf(index) => Node::Leaf(leaf(index)),
                Node::Scalar(kind, index) => Node::Scalar(kind, scalar(index)),
                Node::Random(position, stream) => Node::Random(leaf(position), scalar(stream)),
                Node::Unary(function, x) => Node::Unary(function, moved(x)),
                Node::Binary(function, x, y) => Node::Binary(function, moved(x), moved(y)),
                Node::MultiplyAdd(x, y, z) => Node::MultiplyAdd(moved(x), moved(y), moved(z)),
                Node::Select(holds, x, y) => Node::Select(moved(holds), moved(x), moved(y)),
                Node::Convert(element, x) => Node::Convert(element, moved(x)),
            };
            nodes.push(self.add_node(node));
        }
        nodes[other.root as usize]
    }

    /// One expression for those of `parts` that exist, and the place of each one's result.
    pub fn joined<const N: usize>(parts: [Option<Self>; N]) -> Option<(Self, [Option<u8>; N])> {
        let mut whole = parts.iter().flatten().next()?.clone();
        let roots = parts.map(|part| Some(whole.absorb(&part?)));
        Some((whole, roots))
    }

    /// The place of the result among the nodes.
    pub fn root(&self) -> u8 {
        self.root
    }

    /// How many nodes, leaves and loads it has.
    pub fn size(&self) -> [usize; 3] {
        [self.nodes.len(), self.leaves.len(), self.loads().count()]
    }

    pub fn is_random(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node, Node::Random(..)))
    }

    /// Whether it reads a position or compares, as a mask or a bias does and a plain broadcast does not.
    pub fn tells_positions_apart(&self) -> bool {
        let compares = |node: &Node| matches!(node, Node::Binary(by, ..) if by.is_comparison());
        self.nodes.iter().any(compares)
            || self.leaves.iter().any(|leaf| leaf.role == Role::Position)
    }

    /// Its value, if it is one scalar.
    pub fn as_constant(&self) -> Option<Scalar> {
        matches!(self.nodes[..], [Node::Scalar(..)]).then(|| self.scalars[0])
    }

    /// Its load, if it is nothing more.
    pub fn as_load(&self) -> Option<Load<'_, B>> {
        self.loads().next().filter(|_| self.nodes.len() == 1)
    }

    /// Its load, if it only moves that to another float type.
    pub fn as_cast(&self) -> Option<Load<'_, B>> {
        let is_cast = |node: &Node| matches!(node, Node::Convert(Element::Float(_), _));
        let load = self.loads().next().filter(|load| load.element.kind() == Kind::Float);
        load.filter(|_| self.nodes[1..].iter().all(is_cast))
    }

    /// Its two loads, if it is their product.
    pub fn as_product(&self) -> Option<[Load<'_, B>; 2]> {
        let product = [Node::Leaf(0), Node::Leaf(1), Node::Binary(Binary::Mul, 0, 1)];
        let mut loads = self.loads().filter(|_| self.nodes == product);
        Some([loads.next()?, loads.next()?])
    }

    fn topped(mut self, node: Node) -> Self {
        self.root = self.add_node(node);
        self
    }

    fn add_node(&mut self, node: Node) -> u8 {
        place_in(&mut self.graph.nodes, node)
    }

    fn add_scalar(&mut self, scalar: Scalar) -> u8 {
        let known = self.scalars.iter().position(|known| known.serial == scalar.serial);
        known.unwrap_or_else(|| {
            self.scalars.push(scalar);
            self.scalars.len() - 1
        }) as u8
    }
}

/// The place of `item` in `list`, which gains it if it is new.
fn place_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> u8 {
    let place = list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    });
    place.try_into().expect("its builder bounds an expression")
}
