//! A buffer whose element type is known only when its kernel is compiled.

#![allow(dead_code, reason = "only the expansions of its #[cube] items are called")]

use cubecl::ir::ExpandValue;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::{Element, Kind};
use crate::dtype::{narrow, narrow_one, widen_one};

define_scalar!(Stored);
define_size!(Width);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Format {
    element: Element,
    storage: ElemType,
    /// Elements in one access.
    width: usize,
}

#[derive(CubeType)]
pub(crate) struct Buffer {
    vectors: Box<[Vector<Stored, Width>]>,
    #[cube(comptime)]
    format: Format,
}

pub(crate) struct BufferArgument(BufferArg, Format);

impl BufferArgument {
    pub(crate) fn new(client: &Client, handle: &Handle, element: Element, width: usize) -> Self {
        // SAFETY: no kernel asks for the length, and each launcher answers for its addresses.
        let buffer = unsafe { BufferArg::from_raw_parts(handle.clone(), 1) };
        Self(buffer, Format { element, storage: element.storage(client), width })
    }

    /// The same memory as the kernel's buffer `position`, which must have this format.
    pub(super) fn aliased(self, position: usize) -> Self {
        Self(BufferArg::alias(position, 1), self.1)
    }
}

impl LaunchArg for Buffer {
    type RuntimeArg = BufferArgument;
    type CompilationArg = (BufferCompilationArg, Format);

    fn register(argument: BufferArgument, launcher: &mut KernelLauncher) -> Self::CompilationArg {
        let BufferArgument(buffer, format) = argument;
        let inplace = match buffer {
            BufferArg::Alias { input_pos, .. } => Some(input_pos),
            BufferArg::Handle { .. } => None,
        };
        launcher.register_buffer(buffer, format.element.size() * format.width);
        (BufferCompilationArg { inplace }, format)
    }

    fn expand(
        (buffer, format): &Self::CompilationArg,
        builder: &mut KernelBuilder,
    ) -> BufferExpand {
        format.define(&builder.scope);
        let vectors = <Box<[Vector<Stored, Width>]>>::expand(buffer, builder);
        BufferExpand { vectors, format: *format }
    }
}

impl Format {
    /// Gives `Stored` and `Width` their meanings, for the code that is emitted next.
    fn define(self, scope: &Scope) {
        scope.register_type::<Stored>(self.storage);
        scope.register_size::<Width>(self.width);
    }
}

#[cube]
impl Buffer {
    fn read(&self, index: usize) -> Sequence<Stored> {
        let vector = self.vectors[index];
        let mut lanes = Sequence::new();
        #[unroll]
        for lane in 0..comptime![self.format.width] {
            lanes.push(vector.extract(lane));
        }
        lanes
    }

    fn write_floats(&mut self, index: usize, lanes: Sequence<f32>) {
        self.vectors[index] = narrow::<Stored, Width>(pack::<f32>(lanes));
    }

    fn write_ints(&mut self, index: usize, lanes: Sequence<Stored>) {
        self.vectors[index] = pack::<Stored>(lanes);
    }

    /// One float, widened. The buffer's width must be 1.
    #[allow(unused_variables)]
    pub(crate) fn get(&self, index: usize) -> f32 {
        intrinsic!(|scope| self.load(scope, index)[0].into())
    }

    /// What storing `value` here and loading it again would give.
    #[allow(unused_variables)]
    pub(crate) fn rounded(&self, value: f32) -> f32 {
        intrinsic!(|scope| {
            let Format { element, storage, .. } = self.format;
            round(scope, element, storage, Kind::Float, value.into()).into()
        })
    }

    /// Rounds one number and stores it. The buffer's width must be 1.
    #[allow(unused_variables)]
    pub(crate) fn set<A: Numeric>(&mut self, index: usize, value: A) {
        intrinsic!(|scope| self.store(scope, index, Kind::Int, &[value.into()]))
    }

    /// Rounds one number for each lane, and stores them as vector `index`.
    #[allow(unused_variables)]
    pub(crate) fn set_lanes<A: Numeric>(&mut self, index: usize, lanes: Sequence<A>) {
        intrinsic!(|scope| {
            let lanes: Vec<_> = lanes.into_iter().map(Into::into).collect();
            self.store(scope, index, Kind::Int, &lanes)
        })
    }
}

#[cube]
fn pack<T: Numeric>(lanes: Sequence<T>) -> Vector<T, Width> {
    let mut vector = Vector::<T, Width>::empty();
    #[unroll]
    for lane in 0..lanes.len() {
        vector.insert(lane, lanes[lane]);
    }
    vector
}

impl BufferExpand {
    /// The elements of vector `index`, as registers.
    pub(super) fn load(&self, scope: &Scope, index: NativeExpand<usize>) -> Vec<ExpandValue> {
        self.format.define(scope);
        let lanes = self.__expand_read_method(scope, index);
        lanes.into_iter().map(|stored| widen(scope, self.format.element, stored)).collect()
    }

    /// Rounds `lanes`, which are registers of `kind`, and stores them as vector `index`.
    pub(super) fn store(
        &mut self,
        scope: &Scope,
        index: NativeExpand<usize>,
        kind: Kind,
        lanes: &[ExpandValue],
    ) {
        fn all_as<T: Numeric>(
            scope: &Scope,
            kind: Kind,
            lanes: &[ExpandValue],
        ) -> SequenceExpand<T> {
            let mut all = Sequence::<T>::__expand_new(scope);
            for &lane in lanes {
                all.__expand_push_method(scope, convert::<T>(scope, kind, lane));
            }
            all
        }

        self.format.define(scope);
        match self.format.element {
            Element::Float(_) => {
                self.__expand_write_floats_method(scope, index, all_as(scope, kind, lanes))
            }
            _ => self.__expand_write_ints_method(scope, index, all_as(scope, kind, lanes)),
        }
    }
}

#[cube]
fn one_or_zero<T: Numeric>(holds: bool) -> T {
    select(holds, T::from_int(1), T::from_int(0))
}

#[cube]
fn is_nonzero<T: Numeric>(x: T) -> bool {
    // Vulkan's `!=` is false for a NaN.
    let is_zero = x == T::from_int(0);
    !is_zero
}

/// A bool as 1 or 0, or any number cast to `T`.
pub(super) fn convert<T: Numeric>(scope: &Scope, kind: Kind, x: ExpandValue) -> NativeExpand<T> {
    match kind {
        Kind::Bool => one_or_zero::expand::<T>(scope, x.into()),
        _ => cast_value(scope, x.read_value(scope), T::__expand_as_type(scope)).into(),
    }
}

fn widen(scope: &Scope, element: Element, stored: NativeExpand<Stored>) -> ExpandValue {
    match element.kind() {
        Kind::Float => widen_one::expand::<Stored>(scope, stored).into(),
        Kind::Int => convert::<i32>(scope, Kind::Int, stored.into()).into(),
        Kind::Long => convert::<i64>(scope, Kind::Int, stored.into()).into(),
        Kind::Bool => is_nonzero::expand::<Stored>(scope, stored).into(),
    }
}

/// The register that storing `x` as `element` and loading it again would give.
pub(super) fn round(
    scope: &Scope,
    element: Element,
    storage: ElemType,
    kind: Kind,
    x: ExpandValue,
) -> ExpandValue {
    Format { element, storage, width: 1 }.define(scope);
    let stored = match element {
        Element::Float(_) => narrow_one::expand::<Stored>(scope, convert(scope, kind, x)),
        Element::Int(_) => convert(scope, kind, x),
        Element::Bool(_) => {
            return is_nonzero::expand::<f32>(scope, convert(scope, kind, x)).into();
        }
    };
    widen(scope, element, stored)
}
