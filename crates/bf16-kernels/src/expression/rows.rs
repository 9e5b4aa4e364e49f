//! An expression as the input of a row kernel, which computes it in place of loading it.

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::affine::columns_then_rows;
use super::source::{Source, Space, split};
use super::{Affine, Element, Graph, Map, Place, Target};
use crate::rows::{Layout, Team};
use crate::{Dtype, View};

/// An f32 expression with its arguments. Its loads must lie inside their buffers.
pub struct Computed<'a> {
    pub graph: &'a Graph<bool>,
    pub root: u8,
    pub buffers: &'a [Handle],
    pub words: &'a [u32],
}

/// An input that a row kernel need not leave in memory.
pub enum RowInput<'a> {
    Stored(&'a View),
    Computed(Computed<'a>),
}

#[derive(CubeLaunch, CubeType)]
pub(crate) struct ComputedRows {
    source: Source,
    /// Of the axes that count rows, innermost first and without the outermost.
    sizes: Sequence<usize>,
    #[cube(comptime)]
    root: u8,
}

#[cube]
impl ComputedRows {
    /// This unit's share of a row that its team holds whole, with 0 past the end.
    pub(crate) fn read_into(&self, values: &mut Array<f32>, team: &Team) {
        let width = comptime![team.layout.vector];
        let mut row = Sequence::<usize>::new();
        split(team.row, &self.sizes, &mut row);
        #[unroll]
        for index in 0..comptime![team.layout.share() / width] {
            let first = comptime![index * width];
            let exists = team.has(0usize, first);
            let mut at = Sequence::<usize>::new();
            at.push(select(exists, team.column(0usize, first) / width, 0usize));
            #[unroll]
            for axis in 0..row.len() {
                at.push(row[axis]);
            }
            let lanes = self.source.lanes::<f32>(&at, self.root);
            #[unroll]
            for i in 0..width {
                values[first + i] = select(exists, lanes[i], 0.0f32);
            }
        }
    }
}

impl<'a> RowInput<'a> {
    pub(crate) fn shape(&self) -> &[usize] {
        match self {
            Self::Stored(view) => view.shape(),
            Self::Computed(computed) => computed.graph.shape(),
        }
    }

    pub(crate) fn stored(&self) -> Option<&'a View> {
        let Self::Stored(view) = self else { return None };
        Some(view)
    }

    /// A view or an expression, and an address type that is no narrower than `least`. An expression
    /// that a kernel of this `layout` cannot absorb is stored first.
    pub(crate) fn for_kernel(
        self,
        client: &Client,
        layout: Layout,
        least: AddressType,
    ) -> (Option<View>, Option<ComputedRowsLaunch>, AddressType) {
        match self {
            Self::Stored(view) => (Some(view.clone()), None, least),
            Self::Computed(computed) if layout.absorbs() => {
                let (rows, address_type) = computed.rows(client, layout, least);
                (None, Some(rows), address_type)
            }
            Self::Computed(computed) => {
                let view = View::empty(client, computed.graph.shape(), Dtype::F32);
                computed.store(client, &view);
                (Some(view), None, least)
            }
        }
    }
}

impl Layout {
    /// Whether its kernel can compute an input. It has a copy of the expression for each vector
    /// that a unit holds.
    pub(crate) fn absorbs(self) -> bool {
        self.holds && self.cubes == 1 && self.share() <= 8 * self.vector
    }
}

impl Computed<'_> {
    /// The argument, and an address type that is no narrower than `least`.
    pub(crate) fn rows(
        &self,
        client: &Client,
        layout: Layout,
        least: AddressType,
    ) -> (ComputedRowsLaunch, AddressType) {
        let Self { graph, root, buffers, words } = *self;
        let (shape, functions) = (graph.shape(), graph.functions());
        let axes = columns_then_rows(shape, &functions);
        let mut space = Space::new(&axes, 0, shape, &functions);
        space.lanes = layout.vector;
        if least == AddressType::U64 {
            space.address_type = least;
        }
        let sizes = axes[1..axes.len() - 1].iter().map(|axis| axis.size).collect();
        let source = space.source(client, graph, buffers, words);
        (ComputedRowsLaunch::new(source, sizes, root), space.address_type)
    }

    /// Writes it into the row-major `out` with the elementwise kernel.
    pub(crate) fn store(&self, client: &Client, out: &View) {
        let (element, at) = (Element::Float(Dtype::F32), Affine::row_major(out.shape()));
        let target = Target { root: self.root, element, at, place: Place::Given };
        let buffers = [self.buffers, std::slice::from_ref(&out.handle)].concat();
        let map = Map { graph: self.graph.clone(), targets: vec![target] };
        // SAFETY: the loads lie inside their buffers, and `out` has the expression's shape.
        unsafe { map.launch(client, &buffers, self.words) };
    }
}
