//! A launch or a library's call, kept apart from its buffers.

use std::sync::Arc;

use cubecl::CubeKernel;
use cubecl::prelude::CubeCount;
use cubecl::server::{
    BufferBinding, KernelArguments, KernelResource, MetadataBindingInfo, TensorMapBinding,
    TensorMapMeta,
};
use cubecl_runtime::client::{Batch, Call};
use cubecl_runtime::kernel::BufferIOAttr;

#[derive(Clone)]
pub(super) struct Step<P> {
    pub(super) action: Action,
    pub(super) accesses: Vec<Access<P>>,
}

#[derive(Clone)]
pub(super) enum Action {
    Launch(Arc<Launch>),
    Call(Call),
    /// The host reads its one f32, and goes on only if that is finite.
    Guard,
}

pub(super) struct Launch {
    pub(super) kernel: Arc<dyn CubeKernel>,
    pub(super) count: [u32; 3],
    /// For each buffer.
    maps: Vec<Option<TensorMapMeta>>,
    declared_io: Vec<BufferIOAttr>,
    info: Vec<u64>,
    dynamic_metadata_offset: usize,
    pub(super) update: Option<UpdateWords>,
}

/// Where a launch of the optimizer has its rate and the like.
#[derive(Clone, PartialEq)]
pub(crate) struct UpdateWords {
    /// The caller's number for the parameters that share them.
    pub(crate) group: usize,
    /// The place of each among the launch's words, and which of the group's it is.
    pub(crate) places: Vec<(usize, usize)>,
}

/// A buffer of a step, and its part that is bound.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Access<P> {
    pub(super) place: P,
    /// From the buffer's start and end, and its size. A flag is bound with a smaller size.
    offsets: [Option<u64>; 2],
    pub(super) size: u64,
    /// It is false for a tensor map, through which nothing is updated in place.
    pub(super) is_written: bool,
}

impl<P> Access<P> {
    pub(super) fn of(buffer: &BufferBinding, place: P, is_written: bool) -> Self {
        Self {
            place,
            offsets: [buffer.offset_start, buffer.offset_end],
            size: buffer.size,
            is_written,
        }
    }

    /// The same part of the buffer that starts `start` bytes into `memory`.
    pub(super) fn within(&self, memory: &BufferBinding, start: u64) -> BufferBinding {
        let [first, after] = self.offsets.map(|offset| offset.unwrap_or(0));
        BufferBinding {
            offset_start: Some(start + first),
            offset_end: Some(memory.size.saturating_sub(start + self.size - after)),
            ..memory.clone()
        }
    }

    /// Its binding as it was, of the very buffer that it had.
    pub(super) fn again(&self, memory: &BufferBinding) -> BufferBinding {
        let [offset_start, offset_end] = self.offsets;
        BufferBinding { offset_start, offset_end, size: self.size, ..memory.clone() }
    }
}

impl<P> Step<P> {
    pub(super) fn launch(
        kernel: Arc<dyn CubeKernel>,
        count: [u32; 3],
        arguments: &KernelArguments,
        update: Option<UpdateWords>,
        mut place: impl FnMut(&BufferBinding) -> P,
    ) -> Self {
        let KernelArguments { resources, declared_io, info } = arguments;
        let map = |resource: &KernelResource| match resource {
            KernelResource::Buffer(_) => None,
            KernelResource::TensorMap(map) => Some(map.map.clone()),
        };
        let maps: Vec<_> = resources.iter().map(map).collect();
        let access = |(buffer, map): (_, &Option<_>)| {
            let mut written = arguments.buffers_written(None);
            Access::of(
                buffer,
                place(buffer),
                map.is_none() && written.any(|own| std::ptr::eq(own, buffer)),
            )
        };
        let accesses = arguments.buffers().zip(&maps).map(access).collect();
        let launch = Launch {
            kernel,
            count,
            maps,
            declared_io: declared_io.clone(),
            info: info.data.clone(),
            dynamic_metadata_offset: info.dynamic_metadata_offset,
            update,
        };
        Self { action: Action::Launch(Arc::new(launch)), accesses }
    }

    pub(super) fn with_places<Q>(self, mut place: impl FnMut(P) -> Q) -> Step<Q> {
        let access = |Access { place: old, offsets, size, is_written }| Access {
            place: place(old),
            offsets,
            size,
            is_written,
        };
        Step { action: self.action, accesses: self.accesses.into_iter().map(access).collect() }
    }

    pub(super) fn as_launch(&self) -> Option<&Launch> {
        let Action::Launch(launch) = &self.action else { return None };
        Some(launch)
    }

    /// `words` replace some of a launch's own, each at its place.
    pub(super) fn issue(
        &self,
        batch: &mut Batch<'_>,
        bind: impl Fn(&Access<P>) -> BufferBinding,
        words: impl Iterator<Item = (usize, u32)>,
    ) {
        let buffers = self.accesses.iter().map(bind);
        let launch = match &self.action {
            Action::Launch(launch) => launch,
            Action::Call(call) => return batch.call(call, buffers.collect()),
            Action::Guard => return,
        };
        let resource = |(buffer, map): (_, &Option<TensorMapMeta>)| match map {
            Some(map) => KernelResource::TensorMap(TensorMapBinding::new(buffer, map.clone())),
            None => KernelResource::Buffer(buffer),
        };
        let mut info = launch.info.clone();
        words.for_each(|(place, word)| bytemuck::cast_slice_mut(&mut info)[place] = word);
        let arguments = KernelArguments {
            resources: buffers.zip(&launch.maps).map(resource).collect(),
            declared_io: launch.declared_io.clone(),
            info: MetadataBindingInfo::new(info, launch.dynamic_metadata_offset),
        };
        let [x, y, z] = launch.count;
        batch.launch(Box::new(launch.kernel.clone()), CubeCount::Static(x, y, z), arguments);
    }
}

impl Launch {
    /// Its scalars and shapes.
    pub(super) fn words(&self) -> &[u32] {
        bytemuck::cast_slice(&self.info)
    }
}
