//! The one kernel of pooling and interpolation. A unit makes a vector of channels of one pixel.

use cubecl::prelude::*;

use super::Resample;
use super::line::{Line, line};
use crate::expression::{
    Address, Buffer, BufferArgument, Computed, Element, NO_INDEX, Source, Space, bytes_for,
    coalesce, is_nan, split,
};
use crate::ptx::await_previous_kernel;
use crate::{Dtype, View, grid};

#[derive(CubeLaunch, CubeType)]
struct Output {
    buffer: Buffer,
    address: Address,
    #[cube(comptime)]
    has_indices: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Form {
    root: u8,
    indices_root: Option<u8>,
    takes_max: bool,
    lanes: usize,
    is_channels_last: bool,
}

/// The results of a unit so far.
#[derive(CubeType)]
struct Totals {
    values: Array<f32>,
    indices: Array<u32>,
    #[cube(comptime)]
    form: Form,
}

#[cube]
impl Totals {
    fn new(#[comptime] form: Form) -> Totals {
        let mut values = Array::<f32>::new(comptime![form.lanes]);
        let mut indices = Array::<u32>::new(comptime![form.lanes]);
        #[unroll]
        for lane in 0..comptime![form.lanes] {
            values[lane] =
                if form.takes_max { crate::math::minus_infinity() } else { 0.0f32.runtime() };
            indices[lane] = NO_INDEX;
        }
        Totals { values, indices, form }
    }

    /// Takes in the expression at `at`. `pixel` is that of the input in either pass.
    fn absorb(&mut self, source: &Source, at: &Sequence<usize>, weight: f32, pixel: u32) {
        let form = comptime![self.form];
        let terms = source.lanes::<f32>(at, comptime![form.root]);
        let chosen = source.lanes::<u32>(at, comptime![form.indices_root.unwrap_or(form.root)]);
        let is_first = self.indices[0usize] == NO_INDEX;
        #[unroll]
        for lane in 0..comptime![form.lanes] {
            let (term, total) = (terms[lane], self.values[lane]);
            if form.takes_max {
                // The pixels come in order, so an equal one never wins.
                let wins = term > total || is_nan(term) || is_first;
                self.values[lane] = select(wins, term, total);
                self.indices[lane] = select(wins, pixel, self.indices[lane]);
            } else if comptime![form.indices_root.is_some()] {
                self.values[lane] = total + select(chosen[lane] == pixel, term, 0.0f32);
            } else {
                self.values[lane] = fma(term, weight, total);
            }
        }
    }

    fn store(&self, output: &mut Output, at: &Sequence<usize>, divisor: f32) {
        let (mut values, mut indices) = (Sequence::<f32>::new(), Sequence::<i32>::new());
        #[unroll]
        for lane in 0..comptime![self.form.lanes] {
            values.push(self.values[lane] / divisor);
            indices.push(i32::reinterpret(self.indices[lane]));
        }
        let place = output.address.of(at);
        if comptime![output.has_indices] {
            output.buffer.set_lanes::<i32>(place, indices);
        } else {
            output.buffer.set_lanes::<f32>(place, values);
        }
    }
}

/// The axes of a launch are the channels, three of pixels from the innermost, and the images.
#[cube]
fn coordinates(own: &Sequence<usize>, x: i32, y: i32, z: i32) -> Sequence<usize> {
    let mut at = Sequence::new();
    at.push(own[0usize]);
    at.push(x as usize);
    at.push(y as usize);
    at.push(z as usize);
    at.push(own[4usize]);
    at
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn resample(
    source: &Source,
    outputs: &mut Sequence<Output>,
    lines: &Sequence<Line>,
    sizes: &Sequence<usize>,
    units: usize,
    #[comptime] form: Form,
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= units {
        terminate!();
    }
    let (mut digits, mut own) = (Sequence::<usize>::new(), Sequence::<usize>::new());
    split(ABSOLUTE_POS, sizes, &mut digits);
    let rank = digits.len();
    #[unroll]
    for axis in 0..5usize {
        if comptime![form.digit(axis, rank).is_some()] {
            own.push(digits[comptime![form.digit(axis, rank).unwrap()]]);
        } else {
            own.push(0usize.runtime());
        }
    }

    let (columns, rows, planes) = (&lines[0usize], &lines[1usize], &lines[2usize]);
    let (across, down, deep) =
        (columns.reach(own[1usize]), rows.reach(own[2usize]), planes.reach(own[3usize]));
    let mut totals = Totals::new(form);
    for k in 0..deep.count() {
        let z = planes.term(deep, k);
        for j in 0..down.count() {
            let y = rows.term(down, j);
            for i in 0..across.count() {
                let x = columns.term(across, i);
                if x.exists && y.exists && z.exists {
                    let at = coordinates(&own, x.position, y.position, z.position);
                    let input = if form.takes_max { &at } else { &own };
                    let row = input[3usize] as i32 * rows.inputs + input[2usize] as i32;
                    let pixel = (row * columns.inputs + input[1usize] as i32) as u32;
                    totals.absorb(source, &at, x.weight * y.weight * z.weight, pixel);
                }
            }
        }
    }
    #[unroll]
    for index in 0..outputs.len() {
        totals.store(&mut outputs[index], &own, across.divisor() * down.divisor() * deep.divisor());
    }
}

impl Form {
    /// Which digit of a unit's index, from the innermost, is its coordinate along a launch's `axis`.
    fn digit(self, axis: usize, rank: usize) -> Option<usize> {
        match axis {
            0 => Some(if self.is_channels_last { 0 } else { rank - 2 }),
            4 => Some(rank - 1),
            _ => (axis <= rank - 2).then(|| axis - usize::from(!self.is_channels_last)),
        }
    }
}

impl Resample {
    /// Queues the results in `dtype`, any indices, and any `copy` of the results in another type.
    /// The input and the result must have elements.
    pub fn launch(
        &self,
        client: &Client,
        input: Computed,
        dtype: Dtype,
        copy: Option<Dtype>,
    ) -> Vec<View<Element>> {
        let (graph, resampling) = (input.graph, &self.resampling);
        let (shape, rank) = (resampling.result_shape(graph.shape()), graph.shape().len());
        let elements = [Some(Element::Float(dtype)), self.indices, copy.map(Element::Float)];
        let elements: Vec<_> = elements.into_iter().flatten().collect();
        let layouts: Vec<_> =
            elements.iter().map(|&element| self.layout(&shape, element)).collect();

        let mut functions = graph.functions();
        let first_output = functions.len();
        functions.extend(&layouts);
        // An axis keeps its strides if either the input or the result has several positions on it.
        let both: Vec<_> = shape.iter().zip(graph.shape()).map(|(&a, &b)| a.max(b)).collect();
        let pixels = (1..=3).map(|inner| rank.checked_sub(inner).filter(|&dim| dim >= 2));
        let dims = [Some(1)].into_iter().chain(pixels).chain([Some(0)]);
        let axes: Vec<_> =
            dims.flat_map(|dim| coalesce(&both, dim.as_slice(), &functions)).collect();
        let mut space = Space::new(&axes, 0, graph.shape(), &functions[..first_output]);
        space.walked = 1..4;
        if self.is_channels_last {
            space.take_vectors(client, graph);
        }

        let mut lines = SequenceArg::new();
        let mut reach = layouts.iter().map(|at| at.span(&shape)).max().unwrap_or(0);
        for inner in 0..3 {
            let axis = resampling.axes.iter().rev().nth(inner);
            let (line, largest) = line(resampling.rule, axis, resampling.is_backward);
            lines.push(line);
            reach = reach.max(largest);
        }
        if reach >= 1 << 31 {
            space.address_type = AddressType::U64;
        }

        let (mut views, mut outputs) = (Vec::new(), SequenceArg::new());
        for (index, (&element, at)) in elements.iter().zip(&layouts).enumerate() {
            let handle = client.empty(bytes_for(at.span(&shape), element));
            let buffer = BufferArgument::new(client, &handle, element, space.lanes);
            let address = space.address(first_output + index, 0, space.lanes, 0);
            outputs.push(OutputLaunch::new(buffer, address, matches!(element, Element::Int(_))));
            views.push(View::laid_out(handle, &shape, at, element));
        }
        let size = |&dim: &usize| shape[dim] / if dim == 1 { space.lanes } else { 1 };
        let sizes: Vec<_> = self.order(rank).iter().rev().map(size).collect();
        let units = sizes.iter().product();
        let (cubes, cube_units) = grid::units(client, units);
        let form = Form {
            root: input.root,
            indices_root: self.indices_root,
            takes_max: resampling.has_indices(),
            lanes: space.lanes,
            is_channels_last: self.is_channels_last,
        };
        // SAFETY: the kernel guards its unit, and each term that exists lies inside the input.
        unsafe {
            resample::launch_unchecked(
                client,
                cubes,
                cube_units,
                space.address_type,
                space.source(client, graph, input.buffers, input.words),
                outputs,
                lines,
                sizes[..rank - 1].iter().copied().collect(),
                units,
                form,
            );
        }
        views
    }
}
