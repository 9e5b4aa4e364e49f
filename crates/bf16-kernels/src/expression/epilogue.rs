//! An expression of a product's result, which the product's kernel computes as it stores that.
//!
//! The expression sees the result rounded to its type, so its outputs have the bits that the
//! elementwise kernel would give afterwards. It may load other tensors, and have several outputs.

use std::hash::{Hash, Hasher};

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::affine::{Axis, columns_then_rows};
use super::buffer::BufferArgument;
use super::graph::Role;
use super::map::{Output, OutputLaunch, store_nodes};
use super::source::{Address, Source, SourceLaunch, Space, split};
use super::{Affine, Bound, Element, Expr, Map, Place, Target, bytes_for};
use crate::ptx::transfer::global_address;
use crate::read_only::ReadOnly;
use crate::view::ALIGNMENT;
use crate::{Dtype, View};

/// The bytes of other tensors that it may load for each element. A GEMM has too few units to keep
/// more in flight, so the elementwise kernel would be faster.
const MOST_LOADED_BYTES: usize = 8;
/// The same for those that Hopper's kernel holds in registers a round ahead.
const MOST_STREAMED_BYTES: usize = 4;

/// What an epilogue computes, without its buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fusion {
    /// Its last dimension counts the product's columns, and the others its rows. Its targets are new.
    pub map: Map,
    /// Which of the loads stands for the product. It takes no buffer.
    pub product: usize,
    /// With one, `product` stands for the second half of the columns, and this load for the first. Both
    /// count from their half's start and take no buffer, and the product must be kept.
    pub first_half: Option<usize>,
    /// Whether the product itself is stored too.
    pub keeps_product: bool,
    /// So many of the first targets are parts of one tensor, and share a buffer.
    pub parts: usize,
}

/// A [`Fusion`] with its arguments and its outputs.
#[derive(Clone, Debug)]
pub struct Epilogue {
    pub(crate) fusion: Fusion,
    /// One for each load. The product's is any buffer.
    buffers: Vec<Handle>,
    words: Vec<u32>,
    outputs: Vec<Handle>,
    /// The rows that earlier launches of the same product cover.
    pub(crate) first_row: usize,
}

impl Fusion {
    /// Whether a GEMM can move its operands in whole vectors, and so gains by computing it. A row's
    /// last vector may run into its padding.
    pub fn suits_products(&self) -> bool {
        let (graph, functions, axes) = (&self.map.graph, self.functions(), self.axes());
        let mut space = Space::new(&axes, 0, graph.shape(), &functions);
        space.lanes = ALIGNMENT;
        let is_packed = |index: usize| space.is_packed(index, functions[index].offset);
        let reads_vectors = |(ordinal, leaf): (usize, usize)| {
            ordinal == self.product || axes[0].strides[leaf] == 0 || is_packed(leaf)
        };
        let loaded: usize = self.large_loads().map(|(.., element)| element.size()).sum();
        self.load_leaves().enumerate().all(reads_vectors)
            && (graph.leaves.len()..functions.len()).all(is_packed)
            && loaded <= MOST_LOADED_BYTES
    }

    /// The loads that take no buffer, in order.
    pub fn own_loads(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let other = self.first_half.unwrap_or(self.product);
        [self.product.min(other)]
            .into_iter()
            .chain(self.first_half.map(|_| self.product.max(other)))
    }

    /// Hashes its arithmetic and its types, which decide its kernel, and none of its sizes.
    pub(crate) fn hash_form(&self, state: &mut impl Hasher) {
        let Map { graph, targets } = &self.map;
        (&graph.nodes, self.product, self.first_half).hash(state);
        graph.loads().for_each(|load| load.element.hash(state));
        targets.iter().for_each(|target| (target.root, target.element).hash(state));
    }

    fn functions(&self) -> Vec<&Affine> {
        let targets = self.map.targets.iter().map(|target| &target.at);
        self.map.graph.functions().into_iter().chain(targets).collect()
    }

    fn axes(&self) -> Vec<Axis> {
        columns_then_rows(self.map.graph.shape(), &self.functions())
    }

    fn load_leaves(&self) -> impl Iterator<Item = usize> {
        let leaves = &self.map.graph.leaves;
        (0..leaves.len()).filter(|&leaf| matches!(leaves[leaf].role, Role::Load { .. }))
    }

    /// The other loads that are about as large as the product: each one's place among the loads and
    /// among the leaves, and its type.
    fn large_loads(&self) -> impl Iterator<Item = (usize, usize, Element)> {
        let graph = &self.map.graph;
        let len: usize = graph.shape().iter().product();
        graph.loads().zip(self.load_leaves()).enumerate().filter_map(
            move |(ordinal, (load, leaf))| {
                let is_large = 2 * load.at.distinct(graph.shape()) > len && !load.is_guarded;
                (is_large && ordinal != self.product).then_some((ordinal, leaf, load.element))
            },
        )
    }
}

impl Epilogue {
    /// Allocates the outputs. `buffers` are those of the loads other than the product's.
    ///
    /// # Safety
    /// Each load must lie inside its buffer, and [`Fusion::suits_products`] must hold.
    pub unsafe fn new(
        client: &Client,
        fusion: &Fusion,
        mut buffers: Vec<Handle>,
        words: &[u32],
    ) -> Self {
        let Map { graph, targets } = &fusion.map;
        let allocate = |parts: &[Target]| {
            let ends = parts.iter().map(|part| *part.at.range(graph.shape()).end() as usize);
            client.empty(bytes_for(ends.max().expect("a part") + 1, parts[0].element))
        };
        let (parts, others) = targets.split_at(fusion.parts);
        let mut outputs = vec![allocate(parts); parts.len()];
        outputs.extend(others.chunks(1).map(allocate));
        fusion.own_loads().for_each(|load| buffers.insert(load, outputs[0].clone()));
        Self { fusion: fusion.clone(), buffers, words: words.into(), outputs, first_row: 0 }
    }

    /// The epilogue, and its outputs, that `outputs` makes of the product and then of `others`. The
    /// product has `shape` and `dtype`, and the others broadcast to it.
    ///
    /// # Panics
    /// If it does not suit a product.
    pub fn of_views(
        client: &Client,
        (shape, dtype): (&[usize], Dtype),
        others: &[View],
        keeps_product: bool,
        outputs: impl FnOnce(Vec<Expr<usize>>) -> Vec<(Expr<usize>, Dtype)>,
    ) -> (Self, Vec<View>) {
        let at = Affine::for_tensor(shape, 0..shape.len(), Element::Float(Dtype::F16));
        let stored = crate::gemm::result_layout(client, shape);
        let product = View::laid_out(client.empty(ALIGNMENT), shape, &stored, dtype);
        let others: Vec<_> = others.iter().map(|view| view.clone().broadcast(shape)).collect();
        let views: Vec<_> = [&product].into_iter().chain(&others).collect();
        let outputs = outputs((0..views.len()).map(|index| Expr::of_view(&views, index)).collect());
        let mut all = Expr::of_view(&views, 0);
        let target = |(expr, dtype): &(Expr<usize>, Dtype)| Target {
            root: all.absorb(expr),
            element: Element::Float(*dtype),
            at: at.clone(),
            place: Place::New,
        };
        let targets = outputs.iter().map(target).collect();
        let Bound { graph, buffers, words } = all.bind_views(client, &views);
        let map = Map { graph, targets };
        let fusion = Fusion { map, product: 0, first_half: None, keeps_product, parts: 1 };
        assert!(fusion.suits_products(), "the epilogue does not suit a product");
        // SAFETY: a view's elements lie inside its handle.
        let epilogue = unsafe { Self::new(client, &fusion, buffers[1..].into(), &words) };
        let view =
            |(handle, (_, dtype)): (&Handle, _)| View::laid_out(handle.clone(), shape, &at, dtype);
        let views = epilogue.outputs.iter().zip(outputs).map(view).collect();
        (epilogue, views)
    }

    /// A buffer for each tensor that it stores. The product's launch fills them.
    pub fn outputs(&self) -> &[Handle] {
        &self.outputs[self.fusion.parts - 1..]
    }

    /// The epilogue of the second half of `product` alone, if it also loads the first.
    pub(crate) fn after_first_half(&self, product: &View) -> Option<Self> {
        let mut own = self.clone();
        own.buffers[own.fusion.first_half.take()?] = product.handle.clone();
        Some(own)
    }

    /// Computes it with the elementwise kernel, for a `product` whose own kernel could not.
    pub fn apply(&self, client: &Client, product: &View) {
        if let Some(second) = self.after_first_half(product) {
            let (last, len) = (product.rank() - 1, product.width() / 2);
            return second.apply(client, &product.clone().narrow(last, len, len));
        }
        let mut map = self.fusion.map.clone();
        map.targets.iter_mut().for_each(|target| target.place = Place::Given);
        let mut buffers = [&self.buffers[..], &self.outputs].concat();
        buffers[self.fusion.product] = product.handle.clone();
        // SAFETY: `new` was promised the loads, and the product lies as its load says.
        unsafe { map.launch(client, &buffers, &self.words) };
    }

    pub(crate) fn address_type(&self) -> AddressType {
        let (shape, functions) = (self.fusion.map.graph.shape(), self.fusion.functions());
        Space::new(&[], 0, shape, &functions).address_type
    }
}

/// The device's side of an [`Epilogue`]. With no outputs there is none.
#[derive(CubeLaunch, CubeType)]
pub(crate) struct Fused {
    #[allow(dead_code, reason = "only its expansion is used")]
    source: ReadOnly<Source>,
    outputs: Sequence<Output>,
    /// Loads that the kernel makes itself, and hands over after the product.
    pub(crate) streams: ReadOnly<Sequence<Stream>>,
    /// Of the axes that count rows, innermost first and without the outermost.
    sizes: Sequence<usize>,
    first_row: usize,
    last_col: usize,
    #[cube(comptime)]
    lanes: usize,
}

/// A float tensor of the product's shape, which is read in vectors of eight.
#[derive(CubeLaunch, CubeType)]
pub(crate) struct Stream {
    words: Box<[u32]>,
    address: Address,
    #[cube(comptime)]
    pub(crate) dtype: Dtype,
}

#[cube]
impl Stream {
    pub(crate) fn address_of(&self, at: &Sequence<usize>) -> u64 {
        let bytes = comptime![(ALIGNMENT * self.dtype.size()) as u64];
        global_address::<u32>(&self.words) + u64::cast_from(self.address.of(at)) * bytes
    }
}

#[cube]
impl Fused {
    pub(crate) fn is_present(&self) -> comptime_type!(bool) {
        let outputs = self.outputs.len();
        comptime![outputs > 0]
    }

    /// The coordinates of the vector that starts at `col`. Rows count through all the matrices.
    pub(crate) fn place(&self, row: usize, col: usize) -> Sequence<usize> {
        let mut at = Sequence::<usize>::new();
        at.push(col / comptime![self.lanes]);
        split(self.first_row + row, &self.sizes, &mut at);
        at
    }

    /// Computes and stores one vector. `given` has the lanes of the product, then of each stream.
    pub(crate) fn store(&mut self, at: &Sequence<usize>, given: Sequence<f32>) {
        let last = self.last_col - at[0usize] * comptime![self.lanes];
        self.store_up_to(at, last, given);
    }

    #[allow(unused_variables)]
    fn store_up_to(&mut self, at: &Sequence<usize>, last: usize, given: Sequence<f32>) {
        intrinsic!(|scope| {
            let given: Vec<_> = given.into_iter().map(Into::into).collect();
            let nodes = self.source.evaluate_given(scope, at, last, &given);
            store_nodes(scope, &mut self.outputs, &nodes, at, self.lanes);
        })
    }
}

/// The argument for a kernel that takes `lanes` columns at a time, and loads streams if it `streams`.
pub(crate) fn fused_argument(
    client: &Client,
    epilogue: Option<&Epilogue>,
    address_type: AddressType,
    lanes: usize,
    streams: bool,
) -> FusedLaunch {
    let (mut outputs, mut streamed) = (SequenceArg::new(), SequenceArg::new());
    let Some(Epilogue { fusion, buffers, words, outputs: handles, first_row }) = epilogue else {
        let source = SourceLaunch::absent(client);
        return FusedLaunch::new(source, outputs, streamed, SequenceArg::new(), 0, 0, 1);
    };
    let (Map { graph, targets }, axes) = (&fusion.map, fusion.axes());
    let mut space = Space::new(&axes, 0, graph.shape(), &[]);
    (space.lanes, space.address_type) = (lanes, address_type);

    let (mut given, mut room) = (vec![fusion.product], usize::from(streams) * MOST_STREAMED_BYTES);
    for (ordinal, leaf, element) in fusion.large_loads() {
        let Element::Float(dtype) = element else { continue };
        if dtype.size() <= room && space.loads_whole(graph, ordinal) {
            // SAFETY: the kernel does not ask for the length.
            let buffer = unsafe { BufferArg::from_raw_parts(buffers[ordinal].clone(), 1) };
            let address = space.address(leaf, graph.leaves[leaf].at.offset, lanes, 0);
            streamed.push(StreamLaunch::new(buffer, address, dtype));
            given.push(ordinal);
            room -= dtype.size();
        }
    }
    for (index, (target, handle)) in targets.iter().zip(handles).enumerate() {
        let buffer = BufferArgument::new(client, handle, target.element, lanes);
        let address = space.address(graph.leaves.len() + index, target.at.offset, lanes, 0);
        outputs.push(OutputLaunch::new(buffer, address, target.root));
    }
    let source = space.source_given(client, graph, (buffers, words), &given);
    let sizes = axes[1..axes.len() - 1].iter().map(|axis| axis.size).collect();
    FusedLaunch::new(source, outputs, streamed, sizes, *first_row, axes[0].size - 1, lanes)
}
