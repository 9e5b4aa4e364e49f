//! Plans a launch that makes FP8 operands of an expression's nodes.

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::quantize::{Blueprint, CodesLaunch, MatrixLaunch, SIDE, Task, UNITS, quantize};
use super::{BLOCK, Recipe, Scaling};
use crate::copy::fill;
use crate::expression::{Graph, Space, columns_then_rows};
use crate::view::ALIGNMENT;
use crate::{Dtype, View, grid};

/// Operands that are made together. Each is a matrix of the expression's shape, whose last dimension
/// counts the columns and whose others count the rows.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Casts {
    pub graph: Graph<bool>,
    /// The half type to which the values are rounded first.
    pub dtype: Dtype,
    pub recipe: Recipe,
    pub casts: Vec<Cast>,
}

#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cast {
    pub root: u8,
    /// 0 for a left operand, and 1 for a right one.
    pub side: usize,
    /// Whether K counts the matrix's rows.
    pub sums_rows: bool,
}

impl Casts {
    /// Queues them, and returns each one's codes, `[M or N, K / 2]`, and scales. Those are
    /// `[lines or blocks of lines, blocks of K]`, and may be broadcast.
    ///
    /// # Safety
    /// Each load must lie inside its buffer, and the shape must have elements.
    pub unsafe fn launch(
        &self,
        client: &Client,
        buffers: &[Handle],
        words: &[u32],
    ) -> Vec<[View; 2]> {
        let (graph, shape) = (&self.graph, self.graph.shape());
        let outputs: Vec<_> = self.casts.iter().map(|&cast| self.allocate(client, cast)).collect();
        let functions = graph.functions();
        let axes = columns_then_rows(shape, &functions);
        let mut space = Space::new(&axes, 0, shape, &functions);
        space.lanes = SIDE.min(client.properties().hardware.max_vector_size);
        if grid::address_type(outputs.iter().flatten()) == AddressType::U64 {
            space.address_type = AddressType::U64;
        }
        let ([rows, cols], tasks) = (self.extent(false), self.tasks());
        let cubes = rows.div_ceil(BLOCK) * cols.div_ceil(BLOCK) * tasks.len();
        let passes: &[_] = match self.recipe.scaling {
            Scaling::None => &[(false, true)],
            Scaling::Tensor | Scaling::Row => &[(true, false), (false, true)],
            Scaling::Block => &[(true, true)],
        };
        for &(measures, casts) in passes {
            let sizes = axes[1..axes.len() - 1].iter().map(|axis| axis.size).collect();
            let source = space.source(client, graph, buffers, words);
            let arguments = self.casts.iter().zip(&outputs);
            // SAFETY: the kernel guards its rows and columns, and a line has room for whole squares.
            unsafe {
                quantize::launch_unchecked(
                    client,
                    grid::cubes(client, cubes),
                    CubeDim::new_1d(UNITS as u32),
                    space.address_type,
                    MatrixLaunch::new(source, sizes, rows, cols, space.lanes, cols % SIDE != 0),
                    arguments.map(|(&cast, views)| self.argument(cast, views)).collect(),
                    Blueprint { tasks: tasks.clone(), measures, casts },
                    self.dtype.storage(client),
                );
            }
        }
        outputs
    }

    /// An operand's lines, and its K.
    fn extent(&self, sums_rows: bool) -> [usize; 2] {
        let (&cols, outer) = self.graph.shape().split_last().expect("a matrix");
        let rows = outer.iter().product();
        if sums_rows { [cols, rows] } else { [rows, cols] }
    }

    fn per_line(&self, cast: Cast) -> bool {
        let scaling = self.recipe.scaling;
        scaling == Scaling::Row || (scaling == Scaling::Block && cast.side == 0)
    }

    /// One task makes two operands of one node, if they sum in different directions.
    fn tasks(&self) -> Vec<Task> {
        let mut tasks = Vec::<Task>::new();
        for (index, &Cast { root, sums_rows, .. }) in self.casts.iter().enumerate() {
            let direction = usize::from(sums_rows);
            let has_room = |task: &Task| task.root == root && task.outputs[direction].is_none();
            let place = tasks.iter().position(has_room).unwrap_or_else(|| {
                tasks.push(Task { root, outputs: [None; 2] });
                tasks.len() - 1
            });
            tasks[place].outputs[direction] = Some(index);
        }
        tasks
    }

    fn allocate(&self, client: &Client, cast: Cast) -> [View; 2] {
        let ([lines, depth], scaling) = (self.extent(cast.sums_rows), self.recipe.scaling);
        let owners = if self.per_line(cast) { lines } else { lines.div_ceil(BLOCK) };
        let shape = [owners, depth.div_ceil(BLOCK)];
        let stored = match scaling {
            Scaling::None | Scaling::Tensor => [1, 1],
            Scaling::Row => [1, lines],
            Scaling::Block => [shape[1], shape[0]],
        };
        let scales = View::empty(client, &stored, Dtype::F32);
        if scaling != Scaling::Block {
            fill(client, &scales, f32::from(scaling == Scaling::None));
        }
        let pairs = [lines, depth.next_multiple_of(SIDE) / 2];
        let codes = View::empty_with_pitch(client, &pairs, self.dtype, ALIGNMENT);
        [codes, scales.transposed().broadcast(&shape)]
    }

    fn argument(&self, cast: Cast, [codes, scales]: &[View; 2]) -> CodesLaunch {
        let [lines, depth] = self.extent(cast.sums_rows);
        CodesLaunch::new(
            codes.buffer(),
            scales.buffer(),
            codes.strides[0] * 2 / SIDE,
            (scales.strides[0], scales.strides[1]),
            lines,
            depth,
            self.recipe.formats[cast.side],
            self.per_line(cast),
        )
    }
}
