//! An input in an argument that a kernel takes by value or by `&mut`.
//!
//! A failed launch marks every buffer of such an argument as lost, and so would cost a model a bias
//! that the kernel only reads.

use std::ops::Deref;

use cubecl::prelude::*;
use cubecl_runtime::kernel::BufferIOAttr;

/// To the kernel and to its launcher it is a `T`. It must not stand inside a `&` argument.
pub(crate) struct ReadOnly<T>(T);

impl<T> Deref for ReadOnly<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: CubeType> CubeType for ReadOnly<T> {
    type ExpandType = T::ExpandType;
}

impl<T: LaunchArg> LaunchArg for ReadOnly<T> {
    type RuntimeArg = T::RuntimeArg;
    type CompilationArg = T::CompilationArg;

    fn register(argument: T::RuntimeArg, launcher: &mut KernelLauncher) -> T::CompilationArg {
        launcher.declare_io(BufferIOAttr::ReadOnly);
        let registered = T::register(argument, launcher);
        launcher.declare_io(BufferIOAttr::ReadWrite);
        registered
    }

    fn expand(argument: &T::CompilationArg, builder: &mut KernelBuilder) -> T::ExpandType {
        T::expand(argument, builder)
    }
}
