//! Depthwise convolutions, which do too little arithmetic for matrix units.
//!
//! A unit takes a vector of channels and a strip of neighbouring outputs. Those share most of a
//! row's inputs, so each input is loaded once for all the taps of that row.

use cubecl::prelude::*;
use cubecl::std::FastDivmod;

use super::packing::aligned;
use super::phases::Part;
use super::{Job, Pass};
use crate::dtype::{narrow, widen, widen_one};
use crate::ptx::await_previous_kernel;
use crate::window::{Slide, Sliding, Windows};
use crate::{Dtype, Sum, View, grid};

/// Outputs of one unit, along the innermost axis.
const STRIP: usize = 4;
/// The most taps of a row that a unit holds in registers.
const LONGEST_RUN: usize = 7;
/// Units that share the weights' gradient. It fixes the order of the sums, so no device changes it.
const GRADIENT_UNITS: usize = 1 << 17;

/// What a unit does at once along the innermost axis. Output `i` meets tap `t` at input
/// `i * stride + t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Run {
    taps: usize,
    stride: usize,
}

impl Run {
    fn of(row: Slide) -> Self {
        let overlaps = row.spacing == 1 && row.stride <= 2 && row.taps > 1;
        match overlaps && row.taps <= LONGEST_RUN {
            true => Self { taps: row.taps, stride: row.stride },
            false => Self { taps: 1, stride: 1 },
        }
    }

    fn inputs(self) -> usize {
        (STRIP - 1) * self.stride + self.taps
    }

    /// The tap at which an output meets an input, if it does.
    fn tap(self, output: usize, input: usize) -> Option<usize> {
        input.checked_sub(output * self.stride).filter(|&tap| tap < self.taps)
    }
}

/// A tensor that is cut into strips.
#[derive(CubeLaunch, CubeType)]
struct Strips<S: Numeric, N: Size> {
    vectors: Box<[Vector<S, N>]>,
    sliding: Sliding,
    /// Between the elements of a strip.
    step: u32,
    channel_stride: usize,
}

#[cube]
impl<S: Numeric, N: Size> Strips<S, N> {
    /// `at` is the strip, the run of taps and the vector of channels.
    fn find(&self, at: (u32, u32, usize), #[comptime] index: usize) -> (usize, bool) {
        let (start, exists) = self.sliding.find(at.0, at.1, self.step * comptime![index as u32]);
        (start + at.2 * self.channel_stride, exists)
    }

    fn read(&self, at: (u32, u32, usize), #[comptime] index: usize) -> Vector<f32, N> {
        let (offset, exists) = self.find(at, index);
        // With a branch around it, each load would wait for the one before.
        let value = widen(self.vectors[select(exists, offset, 0usize)]);
        let mask = Vector::new(select(exists, u32::MAX, 0u32));
        Vector::<f32, N>::reinterpret(Vector::<u32, N>::reinterpret(value) & mask)
    }
}

#[derive(CubeLaunch, CubeType)]
struct Extent {
    channel_vectors: FastDivmod<usize>,
    units: usize,
    strips: u32,
    runs: u32,
}

#[cube]
fn zero_vectors<N: Size>(#[comptime] len: usize) -> Array<Vector<f32, N>> {
    let mut vectors = Array::<Vector<f32, N>>::new(len);
    #[unroll]
    for index in 0..len {
        vectors[index] = Vector::new(0.0f32);
    }
    vectors
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn depthwise_convolution<S: Numeric, O: Numeric, N: Size>(
    x: &Strips<S, N>,
    weights: &Strips<S, N>,
    bias: &ComptimeOption<(Box<[S]>, usize)>,
    out: &mut Strips<O, N>,
    extent: &Extent,
    #[comptime] run: Run,
    #[comptime] is_reversed: bool,
    #[define(S, O)] _storage: [ElemType; 2],
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= extent.units {
        terminate!();
    }
    let (strip, channels) = extent.channel_vectors.div_mod(ABSOLUTE_POS);
    let (strip, mut sums) = (strip as u32, zero_vectors::<N>(STRIP));
    for index in 0..extent.runs {
        let own = if is_reversed { extent.runs - 1 - index } else { index };
        let mut taps = Sequence::<Vector<f32, N>>::new();
        #[unroll]
        for tap in 0..comptime![run.taps] {
            let tap = comptime![if is_reversed { run.taps - 1 - tap } else { tap }];
            taps.push(widen(weights.vectors[weights.find((0u32, own, channels), tap).0]));
        }
        #[unroll]
        for input in 0..comptime![run.inputs()] {
            let value = x.read((strip, index, channels), input);
            #[unroll]
            for output in 0..STRIP {
                if comptime![run.tap(output, input).is_some()] {
                    let weight = taps[comptime![run.tap(output, input).unwrap()]];
                    sums[output] = fma(value, weight, sums[output]);
                }
            }
        }
    }
    let mut added = Vector::<f32, N>::new(0.0f32);
    #[comptime]
    if let ComptimeOption::Some(bias) = bias {
        #[unroll]
        for lane in 0..added.vector_size() {
            let channel = channels * added.vector_size() + lane;
            added.insert(lane, widen_one::<S>(bias.0[channel * bias.1]));
        }
    }
    #[unroll]
    for output in 0..STRIP {
        let (offset, exists) = out.find((strip, 0u32, channels), output);
        if exists {
            out.vectors[offset] = narrow(sums[output] + added);
        }
    }
}

/// Each unit sums one run of taps over every `segments`-th strip, into `[segments, taps, channels]`.
#[cube(launch_unchecked, address_type = "dynamic")]
fn depthwise_weights_gradient<S: Numeric, N: Size>(
    x: &Strips<S, N>,
    dy: &Strips<S, N>,
    parts: &mut [Vector<f32, N>],
    extent: &Extent,
    segments: u32,
    row_vectors: usize,
    #[comptime] run: Run,
    #[define(S)] _storage: ElemType,
) {
    await_previous_kernel();
    if ABSOLUTE_POS >= extent.units {
        terminate!();
    }
    let (part, channels) = extent.channel_vectors.div_mod(ABSOLUTE_POS);
    let (segment, index) = (part as u32 / extent.runs, part as u32 % extent.runs);
    let mut sums = zero_vectors::<N>(comptime![run.taps]);
    for strip in range_stepped(segment, extent.strips, segments) {
        let (mut gradients, mut exist) =
            (Sequence::<Vector<f32, N>>::new(), Sequence::<bool>::new());
        #[unroll]
        for output in 0..STRIP {
            gradients.push(dy.read((strip, 0u32, channels), output));
            exist.push(dy.find((strip, 0u32, channels), output).1);
        }
        #[unroll]
        for input in 0..comptime![run.inputs()] {
            let value = x.read((strip, index, channels), input);
            #[unroll]
            for output in 0..STRIP {
                if comptime![run.tap(output, input).is_some()] {
                    let tap = comptime![run.tap(output, input).unwrap()];
                    // Past the end of a row, a gradient of 0 would make NaN of an infinite input.
                    let sum = fma(value, gradients[output], sums[tap]);
                    sums[tap] = select(exist[output], sum, sums[tap]);
                }
            }
        }
    }
    #[unroll]
    for tap in 0..comptime![run.taps] {
        parts[(part * comptime![run.taps] + tap) * row_vectors + channels] = sums[tap];
    }
}

/// The tensors of a launch, cut into strips and runs.
struct Cut<'a> {
    client: &'a Client,
    slides: &'a [Slide],
    run: Run,
    width: usize,
}

impl<'a> Cut<'a> {
    fn new(client: &'a Client, slides: &'a [Slide], views: &[&View]) -> Self {
        let run = Run::of(slides[slides.len() - 1]);
        Self { client, slides, run, width: grid::row_vector_width(client, views) }
    }

    /// `part` under `slides`, whose innermost is replaced.
    fn strips<S: Numeric, N: Size>(
        &self,
        part: &Part,
        slide: impl Fn(&Slide) -> Slide,
        (row, step): (Slide, usize),
    ) -> StripsLaunch<S, N> {
        let outer = self.slides[..self.slides.len() - 1].iter().map(slide);
        let windows = Windows { images: part.view.clone(), slides: outer.chain([row]).collect() };
        // SAFETY: a part lies inside its handle.
        let vectors = unsafe {
            BufferArg::from_raw_parts(part.view.handle.clone(), part.skipped + part.view.span())
        };
        let channel_stride = part.view.strides[part.view.rank() - 1];
        let sliding = windows.argument(self.width, part.skipped);
        StripsLaunch::new(vectors, sliding, step as u32, channel_stride)
    }

    fn row(&self) -> Slide {
        let row = self.slides[self.slides.len() - 1];
        let (windows, taps) = (row.windows.div_ceil(STRIP), row.taps / self.run.taps);
        Slide { windows, taps, stride: row.stride * STRIP, ..row }
    }

    fn inputs<S: Numeric, N: Size>(&self, x: &View) -> StripsLaunch<S, N> {
        let step = self.row().stride / STRIP / self.run.stride;
        self.strips(&Part::whole(x.clone()), |slide| *slide, (self.row(), step))
    }

    fn outputs<S: Numeric, N: Size>(&self, y: &Part) -> StripsLaunch<S, N> {
        let row = Slide { stride: STRIP, ..Slide::identity(self.row().windows) };
        self.strips(y, |slide| Slide::identity(slide.windows), (row, 1))
    }

    /// The filters are one image, with one window.
    fn taps<S: Numeric, N: Size>(&self, weights: &Part) -> StripsLaunch<S, N> {
        let whole = |slide: &Slide| Slide { taps: slide.taps, ..Slide::identity(1) };
        self.strips(weights, whole, (whole(&self.row()), 1))
    }

    /// The strips of `images`, and the runs of a window.
    fn counts(&self, images: usize) -> (usize, usize) {
        let slides = self.slides[..self.slides.len() - 1].iter().copied().chain([self.row()]);
        slides
            .fold((images, 1), |(strips, runs), slide| (strips * slide.windows, runs * slide.taps))
    }

    fn extent(&self, x: &View, parts: usize) -> (ExtentLaunch, (CubeCount, CubeDim)) {
        let ((strips, runs), vectors) = (self.counts(x.shape[0]), x.width() / self.width);
        let extent = ExtentLaunch::new(vectors, parts * vectors, strips as u32, runs as u32);
        (extent, grid::units(self.client, parts * vectors))
    }
}

pub(super) fn launch(job: &Job, first: View, second: View) -> View {
    let (client, geometry, last) = (job.client, &job.convolution.geometry, first.rank() - 1);
    // Vectors of one channel gain nothing from being aligned.
    let readable = |view: View| if view.width() > 1 { aligned(client, view) } else { view };
    let first = readable(first);
    if job.convolution.pass == Pass::Weights {
        return weights_gradient(job, &first, readable(second)).swap_dims(0, last);
    }
    let (weights, out) = (readable(second.swap_dims(0, last)), job.new_result());
    if job.convolution.pass == Pass::Forward {
        let parts = [weights, out.clone()].map(Part::whole);
        convolve(job, &first, &geometry.slides(), parts);
        return out;
    }
    let (phases, are_all) = geometry.phases();
    if !are_all {
        job.fill_with_bias(&out);
    }
    for phase in phases {
        convolve(job, &first, &phase.slides, [phase.taps_of(&weights), phase.inputs_of(&out)]);
    }
    out
}

fn convolve(job: &Job, x: &View, slides: &[Slide], [weights, out]: [Part; 2]) {
    let client = job.client;
    let mut cut = Cut::new(client, slides, &[x, &weights.view, &out.view]);
    // A part that has one position along an axis may have skipped some at any pitch.
    if [&weights, &out].iter().any(|part| !part.skipped.is_multiple_of(cut.width)) {
        cut.width = 1;
    }
    let (extent, (cubes, units)) = cut.extent(x, cut.counts(x.shape[0]).0);
    let reach =
        View { shape: [out.skipped + out.view.span()].into(), strides: [1].into(), ..x.clone() };
    // SAFETY: the kernel guards its unit, and touches only positions inside each tensor.
    unsafe {
        depthwise_convolution::launch_unchecked(
            client,
            cubes,
            units,
            grid::address_type([x, &reach]),
            cut.width,
            cut.inputs(x),
            cut.taps(&weights),
            job.bias.as_ref().map(|bias| (bias.buffer(), bias.strides[0])).into(),
            cut.outputs(&out),
            extent,
            cut.run,
            job.convolution.pass == Pass::Data,
            [x.dtype, out.view.dtype].map(|dtype| dtype.storage(client)),
        );
    }
}

/// `[1, taps.., channels]`.
fn weights_gradient(job: &Job, x: &View, dy: View) -> View {
    /// With fewer strips, a unit would mostly write its sums.
    const FEWEST_STRIPS: usize = 4;

    let (client, slides) = (job.client, job.convolution.geometry.slides());
    let cut = Cut::new(client, &slides, &[x, &dy]);
    let (strips, runs) = cut.counts(x.shape[0]);
    let most = GRADIENT_UNITS.div_ceil(runs * x.width().div_ceil(8));
    let segments = strips.div_ceil(FEWEST_STRIPS).min(most);
    let taps = slides.iter().map(|slide| slide.taps);
    let shape: Vec<_> = [segments].into_iter().chain(taps).chain([x.width()]).collect();
    let parts = View::empty(client, &shape, Dtype::F32);
    let (extent, (cubes, units)) = cut.extent(x, segments * runs);
    // SAFETY: the kernel guards its unit, and reads only positions inside each tensor.
    unsafe {
        depthwise_weights_gradient::launch_unchecked(
            client,
            cubes,
            units,
            grid::address_type([x, &dy, &parts]),
            cut.width,
            cut.inputs(x),
            cut.outputs(&Part::whole(dy.clone())),
            parts.buffer(),
            extent,
            segments as u32,
            x.width() / cut.width,
            cut.run,
            x.dtype.storage(client),
        );
    }
    let sum = Sum::over(&[0]).into_dtype(job.convolution.dtype);
    sum.launch(client, &parts).expect("it has that dimension")
}
