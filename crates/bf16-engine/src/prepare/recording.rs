//! What a launcher did on stand-ins, kept so that it can be done again on any buffers.

use std::sync::Arc;

use bf16_kernels::expression::Element;
use bf16_kernels::{Error, View};
use cubecl::MemoryAllocationMode;
use cubecl::prelude::{Client, CubeCount};
use cubecl::server::{
    BufferBinding, Handle, KernelArguments, KernelResource, MetadataBindingInfo, TensorMapBinding,
    TensorMapMeta,
};
use cubecl::zspace::{Shape, Strides};
use cubecl_runtime::client::{Batch, Call, Recorded};
use cubecl_runtime::kernel::BufferIOAttr;
use cubecl_runtime::memory_management::ManagedMemoryId;
use smallvec::SmallVec;

use super::compile::{Compiler, Kernel};
use super::launchers::Launcher;
use super::layout::{Key, start_of};
use super::{Outputs, Tallies};
use crate::capture::Tracer;
use crate::counts::Notes;

/// A launcher is given this plus `i` for word `i`, and the arguments are then searched for it. As a
/// float it is a NaN, and as a size it is past what 32-bit addresses allow.
const FIRST_MARK: u32 = 0xffed_5a00;

pub(super) type Slots = SmallVec<[Handle; 6]>;
/// They are inline, as they travel to the device's thread.
pub(super) type Words = SmallVec<[u32; 24]>;

/// A launch has a slot for each operand, then for each new output, then for each scratch buffer.
pub(super) struct Prepared {
    steps: Vec<Step>,
    /// In bytes, of the buffers that follow the operands.
    sizes: Vec<u64>,
    new_outputs: usize,
    has_lasting_outputs: bool,
    outputs: Vec<(Place, Shape, Strides, Element)>,
    pub(super) notes: Notes,
    /// If not, only its outputs' layouts hold, and its kernels are those that the tuner will need.
    pub(super) is_tuned: bool,
}

/// A prepared launch with its buffers, on its way to the device's thread.
pub(super) struct Replay {
    prepared: Arc<Prepared>,
    /// The operands. A binding has one count that both threads touch, where a handle has three.
    buffers: SmallVec<[BufferBinding; 10]>,
    /// The outputs that have no memory yet.
    new: SmallVec<[Handle; 4]>,
    words: Words,
    is_persistent: bool,
    traced_update: Option<Box<(Tracer, usize)>>,
}

/// A slot, and bytes from the start of its buffer.
#[derive(Clone, Copy)]
struct Place(usize, i64);

enum Binding {
    Slot(Place),
    /// A flag or a counter that every launch shares.
    Shared(BufferBinding),
}

enum Step {
    Allocate(usize),
    Launch(KernelLaunch),
    Call(Call, Vec<Binding>),
}

struct KernelLaunch {
    kernel: Arc<Kernel>,
    count: CubeCount,
    resources: Vec<(Binding, Option<TensorMapMeta>)>,
    declared_io: Vec<BufferIOAttr>,
    info: MetadataBindingInfo,
    /// The place of each word in `info`, and which word it is.
    words: Vec<(usize, usize)>,
}

impl Prepared {
    pub(super) fn record(
        client: &Client,
        tallies: &Tallies,
        key: &Key,
        compiler: &mut Compiler,
    ) -> Result<Self, Error> {
        let (stand_ins, _holders) = key.stand_ins(client);
        let id = |handle: &Handle| handle.memory.descriptor().id;
        let mut slots: Vec<_> =
            stand_ins.iter().map(|buffer| (id(buffer), start_of(buffer))).collect();
        let marks: Vec<_> = (FIRST_MARK..).take(key.words).collect();
        let operands = key.operands(stand_ins);
        let (launched, recorded) = client.record(|client| {
            Launcher::new(client, tallies, operands).launch(&key.op, key.stores, &marks)
        });
        let (outputs, notes, is_tuned) = launched?;
        let outputs: Vec<_> = outputs.into_iter().map(View::into_parts).collect();

        let allocations = recorded.iter().filter_map(|step| match step {
            Recorded::Allocation(buffer) => Some(buffer),
            _ => None,
        });
        let (new, scratch): (Vec<_>, Vec<_>) = allocations
            .partition(|buffer| outputs.iter().any(|output| id(&output.0) == id(buffer)));
        let sizes = new.iter().chain(&scratch).map(|buffer| buffer.size()).collect();
        slots.extend(new.iter().chain(&scratch).map(|buffer| (id(buffer), 0)));
        let new_outputs = new.len();

        let place = |memory: ManagedMemoryId, start: Option<u64>| {
            let slot = slots.iter().position(|slot| slot.0 == memory)?;
            Some(Place(slot, start.unwrap_or(0) as i64 - slots[slot].1 as i64))
        };
        let own =
            |buffer: &Handle| place(id(buffer), buffer.offset_start).expect("a slot's buffer");
        let binding = |buffer: BufferBinding| {
            place(buffer.memory.id(), buffer.offset_start)
                .map_or(Binding::Shared(buffer), Binding::Slot)
        };
        let step = |step| match step {
            Recorded::Allocation(buffer) => Step::Allocate(own(&buffer).0),
            Recorded::Call(call, buffers) => {
                Step::Call(call, buffers.into_iter().map(binding).collect())
            }
            Recorded::Launch(
                kernel,
                count,
                KernelArguments { resources, declared_io, mut info },
            ) => {
                // These are the shapes of tensor maps, which no kernel reads. CubeCL would upload
                // and keep a buffer for each new set, and every allocation walks past those.
                info.data[info.dynamic_metadata_offset..].fill(0);
                let resource = |resource| match resource {
                    KernelResource::Buffer(buffer) => (binding(buffer), None),
                    KernelResource::TensorMap(map) => (binding(map.binding), Some(map.map)),
                };
                let arguments: &[u32] = bytemuck::cast_slice(&info.data);
                let word =
                    |(at, value): (usize, &u32)| Some((at, marks.binary_search(value).ok()?));
                let launch = KernelLaunch {
                    kernel: compiler.start(kernel),
                    count,
                    resources: resources.into_iter().map(resource).collect(),
                    declared_io,
                    words: arguments.iter().enumerate().filter_map(word).collect(),
                    info,
                };
                let at_risk = || launch.written_slots().find_map(|slot| key.only_read(slot));
                debug_assert_eq!(at_risk(), None, "a kernel takes this input as `&mut`");
                Step::Launch(launch)
            }
        };
        let output = |(buffer, shape, strides, element)| (own(&buffer), shape, strides, element);
        Ok(Self {
            steps: recorded.into_iter().map(step).collect(),
            sizes,
            new_outputs,
            has_lasting_outputs: key.op.has_lasting_outputs(),
            outputs: outputs.into_iter().map(output).collect(),
            notes,
            is_tuned,
        })
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.steps.iter().filter_map(|step| match step {
            Step::Launch(launch) => Some(&*launch.kernel),
            _ => None,
        })
    }

    pub(super) fn is_compiled(&self) -> bool {
        self.kernels().all(Kernel::is_compiled)
    }

    /// The buffers that follow the operands' slots. They get their memory in [`Replay::run`].
    pub(super) fn new_outputs(&self, client: &Client) -> impl Iterator<Item = Handle> {
        self.sizes[..self.new_outputs].iter().map(|&size| client.unallocated(size))
    }

    pub(super) fn outputs(&self, slots: &[Handle]) -> Outputs {
        let output = |(place, shape, strides, element): &(Place, Shape, Strides, Element)| {
            // SAFETY: its launcher laid the output in a buffer like this one.
            unsafe { View::new(place.of(slots), shape.clone(), strides.clone(), *element) }
        };
        self.outputs.iter().map(output).collect()
    }
}

impl Replay {
    pub(super) fn new(
        prepared: Arc<Prepared>,
        mut slots: Slots,
        words: Words,
        is_persistent: bool,
        traced_update: Option<Box<(Tracer, usize)>>,
    ) -> Self {
        let new = slots.drain(slots.len() - prepared.new_outputs..).collect();
        let buffers = slots.into_iter().map(Handle::binding).collect();
        Self { prepared, buffers, new, words, is_persistent, traced_update }
    }

    pub(super) fn run(mut self, batch: &mut Batch<'_>) {
        let Self { prepared, buffers, new, words, is_persistent, traced_update } = &mut self;
        let (operands, scratch) = (buffers.len(), &prepared.sizes[prepared.new_outputs..]);
        new.extend(scratch.iter().map(|&size| batch.unallocated(size)));
        buffers.extend(new.iter().cloned().map(Handle::binding));
        let lasts = |slot| prepared.has_lasting_outputs && slot < operands + prepared.new_outputs;
        for step in &prepared.steps {
            match step {
                Step::Allocate(slot) if *is_persistent || lasts(*slot) => {
                    set_mode(batch, MemoryAllocationMode::Persistent);
                    batch.allocate(&new[*slot - operands]);
                    set_mode(batch, MemoryAllocationMode::Auto);
                }
                Step::Allocate(slot) => batch.allocate(&new[*slot - operands]),
                Step::Launch(launch) => {
                    if let Some((tracer, group)) =
                        traced_update.as_deref().filter(|_| !launch.words.is_empty())
                    {
                        batch.call(&tracer.update_note(*group, &launch.words), Vec::new());
                    }
                    launch.replay(batch, buffers, words)
                }
                Step::Call(call, bound) => {
                    batch.call(call, bound.iter().map(|buffer| buffer.of(buffers)).collect())
                }
            }
        }
    }
}

fn set_mode(batch: &mut Batch<'_>, mode: MemoryAllocationMode) {
    let call: Call = Arc::new(move |server, stream, _| server.allocation_mode(mode, stream));
    batch.call(&call, Vec::new());
}

impl KernelLaunch {
    /// Those that its signature lets it write. A tensor map's is left to the compiler.
    fn written_slots(&self) -> impl Iterator<Item = usize> {
        self.resources.iter().zip(&self.declared_io).filter_map(|(resource, io)| match resource {
            (Binding::Slot(place), None) if io.is_writable() => Some(place.0),
            _ => None,
        })
    }

    fn replay(&self, batch: &mut Batch<'_>, slots: &[BufferBinding], words: &[u32]) {
        let resource = |(buffer, map): &(Binding, Option<TensorMapMeta>)| match map {
            Some(map) => {
                KernelResource::TensorMap(TensorMapBinding::new(buffer.of(slots), map.clone()))
            }
            None => KernelResource::Buffer(buffer.of(slots)),
        };
        let mut data = self.info.data.clone();
        for &(at, word) in &self.words {
            bytemuck::cast_slice_mut(&mut data)[at] = words[word];
        }
        let arguments = KernelArguments {
            resources: self.resources.iter().map(resource).collect(),
            declared_io: self.declared_io.clone(),
            info: MetadataBindingInfo::new(data, self.info.dynamic_metadata_offset),
        };
        batch.launch(self.kernel.shared(), self.count.clone(), arguments);
    }
}

impl Place {
    fn of(self, slots: &[Handle]) -> Handle {
        let mut buffer = slots[self.0].clone();
        buffer.offset_start = Some(start_of(&buffer).strict_add_signed(self.1));
        buffer
    }
}

impl Binding {
    fn of(&self, slots: &[BufferBinding]) -> BufferBinding {
        match self {
            &Self::Slot(Place(slot, distance)) => {
                let start = slots[slot].offset_start.unwrap_or(0).strict_add_signed(distance);
                BufferBinding { offset_start: Some(start), ..slots[slot].clone() }
            }
            Self::Shared(buffer) => buffer.clone(),
        }
    }
}
