//! The elementwise kernel: it computes an expression at every index, and stores some of its nodes.

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::affine::{Axis, coalesce};
use super::buffer::{Buffer, BufferArgument};
use super::source::{Address, Register, Source, Space, split};
use super::{Affine, Element, Graph};
use crate::grid::{self, CUBE_UNITS};
use crate::ptx::await_previous_kernel;
use crate::view::{ALIGNMENT, VECTOR_BYTES};

/// Where an operand is transposed, a cube covers this many vectors of each of 32 rows.
const TILE_WIDTH: usize = 8;
const TILE_HEIGHT: usize = CUBE_UNITS / TILE_WIDTH;

/// Where rows share their parameters, a unit takes this many.
const ROWS: usize = 4;

/// One launch of the elementwise kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Map {
    pub graph: Graph<bool>,
    /// The first one's memory sets the order of the work.
    pub targets: Vec<Target>,
}

/// A node, and where its values go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub root: u8,
    pub element: Element,
    pub at: Affine,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// A new buffer.
    New,
    /// The buffer of this load, which has the target's type and function. The target is all of it.
    Over(usize),
    /// Part of the buffer of this load, likewise.
    Within(usize),
    /// Part of the next of the buffers that follow those of the loads.
    Given,
}

#[derive(CubeLaunch, CubeType)]
#[allow(dead_code, reason = "only its expansion is used")]
pub(super) struct Output {
    buffer: Buffer,
    address: Address,
    #[cube(comptime)]
    root: u8,
}

/// The sizes of the axes, innermost first. That one counts vectors.
#[derive(CubeLaunch, CubeType)]
struct Extent {
    /// All but the outermost. Under tiling the first two count tiles.
    sizes: Sequence<usize>,
    /// Units, or tiles.
    count: usize,
    /// Elements along the first two axes.
    width: usize,
    height: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn elementwise(
    source: &Source,
    outputs: &mut Sequence<Output>,
    extent: &Extent,
    #[comptime] lanes: usize,
    #[comptime] rows: usize,
    #[comptime] is_tiled: bool,
) {
    await_previous_kernel();
    let mut at = Sequence::<usize>::new();
    let mut inside = ABSOLUTE_POS < extent.count;
    if is_tiled {
        let mut tile = Sequence::<usize>::new();
        split(CUBE_POS, &extent.sizes, &mut tile);
        // A warp covers whole 32-byte sectors both ways: 2 vectors of each of 16 rows.
        let (unit, run) =
            (UNIT_POS as usize, comptime![if lanes > 1 { 2usize } else { TILE_WIDTH }]);
        let (warp, warps_across) = (unit / 32, comptime![TILE_WIDTH / run]);
        at.push(tile[0usize] * TILE_WIDTH + warp % warps_across * run + unit % run);
        at.push(
            tile[1usize] * TILE_HEIGHT
                + warp / warps_across * comptime![32 / run]
                + unit % 32 / run,
        );
        #[unroll]
        for axis in 2..tile.len() {
            at.push(tile[axis]);
        }
        inside = CUBE_POS < extent.count
            && at[0usize] * lanes < extent.width
            && at[1usize] < extent.height;
    } else {
        split(ABSOLUTE_POS, &extent.sizes, &mut at);
    }
    if inside {
        let mut places = Sequence::<Sequence<usize>>::new();
        #[unroll]
        for row in 0..rows {
            let mut place = Sequence::<usize>::new();
            #[unroll]
            for axis in 0..at.len() {
                place.push(if comptime![axis == 1] { at[axis] * rows + row } else { at[axis] });
            }
            places.push(place);
        }
        store(source, outputs, places, extent.width - at[0usize] * lanes - 1, lanes);
    }
}

/// Every load comes before the first store, so an output may take an input's place.
#[cube]
#[allow(unused_variables)]
fn store(
    source: &Source,
    outputs: &mut Sequence<Output>,
    places: Sequence<Sequence<usize>>,
    last_lane: usize,
    #[comptime] lanes: usize,
) {
    intrinsic!(|scope| {
        let evaluate = |at| (source.evaluate(scope, &at, last_lane), at);
        for (nodes, at) in places.into_iter().map(evaluate).collect::<Vec<_>>() {
            store_nodes(scope, outputs, &nodes, &at, lanes);
        }
    })
}

/// Emits the store of each output's node.
pub(super) fn store_nodes(
    scope: &Scope,
    outputs: &mut SequenceExpand<Output>,
    nodes: &[Register],
    at: &SequenceExpand<usize>,
    lanes: usize,
) {
    for index in 0..outputs.len() {
        let output = outputs.__expand_index_mut_method(scope, index.into());
        let (node, place) =
            (&nodes[output.root as usize], output.address.__expand_of_method(scope, at));
        let values: Vec<_> = (0..lanes).map(|lane| node.lane(lane)).collect();
        output.buffer.store(scope, place, node.kind, &values);
    }
}

impl Map {
    /// Queues the kernel, and returns the new buffers. The shape must have elements.
    ///
    /// # Safety
    /// Each load and each target that is not new must lie inside its buffer, and no two indices
    /// may be stored in one place.
    pub unsafe fn launch(&self, client: &Client, buffers: &[Handle], words: &[u32]) -> Vec<Handle> {
        let Self { graph, targets } = self;
        let (shape, first_target) = (graph.shape(), graph.leaves.len());
        let functions = graph.leaves.iter().map(|leaf| &leaf.at);
        let functions: Vec<_> = functions.chain(targets.iter().map(|target| &target.at)).collect();
        let mut axes = coalesce(shape, &targets[0].at.order(), &functions);
        let crosswise = self.crosswise(&axes);
        crosswise.into_iter().for_each(|axis| axes.swap(1, axis));
        let mut space = Space::new(&axes, 0, shape, &functions);
        space.lanes = self.widest(client);
        if !self.stores_vectors(&space) {
            space.lanes = 1;
        }

        let rows = if crosswise.is_none() { self.rows_per_unit(&space) } else { 1 };
        space.walked = if rows > 1 { 1..2 } else { 0..0 };

        let (mut new, mut outputs) = (Vec::new(), SequenceArg::new());
        let mut given = buffers[graph.loads().count()..].iter();
        for (index, &Target { root, element, ref at, place }) in targets.iter().enumerate() {
            let argument = |handle| BufferArgument::new(client, handle, element, space.lanes);
            let buffer = match place {
                Place::New => {
                    new.push(client.empty(bytes_for(at.span(shape), element)));
                    BufferArgument::new(client, &new[new.len() - 1], element, space.lanes)
                }
                Place::Over(load) | Place::Within(load) => argument(&buffers[load]).aliased(load),
                Place::Given => argument(given.next().expect("a buffer for each")),
            };
            let address = space.address(first_target + index, at.offset, space.lanes, 0);
            outputs.push(OutputLaunch::new(buffer, address, root));
        }

        let mut sizes: Vec<_> = axes.iter().map(|axis| axis.size).collect();
        let (width, height) = (sizes[0], sizes.get(1).copied().unwrap_or(1));
        sizes[0] = width.div_ceil(space.lanes);
        if rows > 1 {
            sizes[1] /= rows;
        } else if crosswise.is_some() {
            (sizes[0], sizes[1]) = (sizes[0].div_ceil(TILE_WIDTH), height.div_ceil(TILE_HEIGHT));
        }
        let count: usize = sizes.iter().product();
        let cubes = if crosswise.is_some() { count } else { count.div_ceil(CUBE_UNITS) };
        let inner = sizes[..sizes.len() - 1].iter().copied().collect();
        // SAFETY: the kernel guards its index, and the caller answers for the functions.
        unsafe {
            elementwise::launch_unchecked(
                client,
                grid::cubes(client, cubes),
                CubeDim::new_1d(CUBE_UNITS as u32),
                space.address_type,
                space.source(client, graph, buffers, words),
                outputs,
                ExtentLaunch::new(inner, count, width, height),
                space.lanes,
                rows,
                crosswise.is_some(),
            );
        }
        new
    }

    /// The axis along which a load is contiguous, if that is not the innermost.
    fn crosswise(&self, axes: &[Axis]) -> Option<usize> {
        let is_long = |axis: &Axis| axis.size >= 16;
        let mut apart = (0..self.graph.leaves.len()).filter(|&leaf| {
            let is_load = matches!(self.graph.leaves[leaf].role, super::graph::Role::Load { .. });
            is_load && is_long(&axes[0]) && axes[0].strides[leaf].abs() >= 16
        });
        apart.find_map(|leaf| axes.iter().position(|axis| axis.strides[leaf] == 1 && is_long(axis)))
    }

    /// The parameters of a channel norm are more bytes than its data, and L1 could not keep up if
    /// each row loaded them.
    fn rows_per_unit(&self, space: &Space) -> usize {
        let [columns, rows, ..] = space.axes else { return 1 };
        let repeats = |&leaf: &usize| columns.strides[leaf] == 1 && rows.strides[leaf] == 0;
        let has_parameters = (0..self.graph.leaves.len()).filter(repeats).count() >= 3;
        if has_parameters && space.lanes > 1 && rows.size.is_multiple_of(ROWS) { ROWS } else { 1 }
    }

    /// Enough lanes for 16 bytes of the narrowest type.
    fn widest(&self, client: &Client) -> usize {
        let loads = self.graph.loads().map(|load| load.element);
        let sizes =
            loads.chain(self.targets.iter().map(|target| target.element)).map(Element::size);
        let lanes = VECTOR_BYTES / sizes.min().expect("a target");
        lanes.min(ALIGNMENT).min(client.properties().hardware.max_vector_size)
    }

    fn stores_vectors(&self, space: &Space) -> bool {
        let fits = |(index, target): (usize, &Target)| {
            let (is_whole, reads_vectors) = match target.place {
                Place::New => (true, true),
                Place::Over(load) => (true, space.loads_whole(&self.graph, load)),
                Place::Within(load) => (false, space.loads_whole(&self.graph, load)),
                Place::Given => (false, true),
            };
            // Only a whole tensor may have the padding after its rows written.
            space.is_packed(self.graph.leaves.len() + index, target.at.offset)
                && reads_vectors
                && (is_whole || !space.is_ragged())
        };
        self.targets.iter().enumerate().all(fits)
    }
}

/// The size of a buffer for `len` elements, with room for a whole last vector.
pub fn bytes_for(len: usize, element: Element) -> usize {
    (len.max(1).next_multiple_of(ALIGNMENT) * element.size()).next_multiple_of(VECTOR_BYTES)
}
