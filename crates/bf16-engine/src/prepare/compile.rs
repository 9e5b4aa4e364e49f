//! Compiles each new kernel on another core, while the engine goes on planning.

use std::sync::{Arc, OnceLock};

use bf16_autotune::Precompiler;
use cubecl::CubeKernel;
use cubecl::prelude::{Client, ElemType, KernelDefinition, KernelId, KernelMetadata};
use foldhash::HashMap;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::patience::Patience;
use super::recording::Prepared;
use crate::counts::LOG;

/// A kernel that many launches share.
pub(super) struct Kernel {
    inner: Box<dyn CubeKernel>,
    /// Making one costs more than the rest of a launch.
    id: KernelId,
    compiled: OnceLock<()>,
}

struct Shared(Arc<Kernel>);

impl Kernel {
    pub(super) fn is_compiled(&self) -> bool {
        self.compiled.get().is_some()
    }

    pub(super) fn shared(self: &Arc<Self>) -> Box<dyn CubeKernel> {
        Box::new(Shared(self.clone()))
    }
}

impl KernelMetadata for Shared {
    fn name(&self) -> &'static str {
        self.0.inner.name()
    }

    fn id(&self) -> KernelId {
        self.0.id.clone()
    }

    fn address_type(&self) -> ElemType {
        self.0.inner.address_type()
    }
}

impl CubeKernel for Shared {
    fn define(&self) -> KernelDefinition {
        self.0.inner.define()
    }

    /// Only our kernels are recorded, and they write only through `&mut`.
    fn declares_every_output(&self) -> bool {
        true
    }
}

pub(super) struct Compiler {
    kernels: HashMap<KernelId, Arc<Kernel>>,
    /// Without it, the device's own thread compiles each kernel at its first launch. The pool is
    /// not rayon's global one, all of whose threads a program may block on reads.
    ahead: Option<(Precompiler, ThreadPool)>,
}

impl Compiler {
    pub(super) fn new(client: &Client) -> Self {
        let pool = || ThreadPoolBuilder::new().thread_name(|_| "bf16-compile".into()).build();
        let ahead = bf16_autotune::precompiler(client)
            .map(|compiler| (compiler, pool().expect("the system has threads to spare")));
        Self { kernels: HashMap::default(), ahead }
    }

    /// The shared form of `inner`, which starts to compile if it is new.
    pub(super) fn start(&mut self, inner: Box<dyn CubeKernel>) -> Arc<Kernel> {
        let known = self.kernels.entry(inner.id()).or_insert_with_key(|id| {
            log::debug!(target: LOG, "compile: {}", id.short_name());
            let kernel = Arc::new(Kernel { inner, id: id.clone(), compiled: OnceLock::new() });
            let Some((compile, pool)) = &self.ahead else {
                kernel.compiled.get_or_init(|| ());
                return kernel;
            };
            let (compile, job) = (compile.clone(), kernel.clone());
            pool.spawn_fifo(move || {
                // After a panic the launch compiles it again, and reports why.
                let work = std::panic::AssertUnwindSafe(|| compile(&*job.inner));
                std::panic::catch_unwind(work).ok();
                job.compiled.get_or_init(|| ());
            });
            kernel
        });
        known.clone()
    }

    pub(super) fn wait_for(&self, prepared: &Prepared, patience: &Patience) {
        for kernel in prepared.kernels().filter(|kernel| !kernel.is_compiled()) {
            let count = self.kernels.values().filter(|kernel| !kernel.is_compiled()).count();
            let name = kernel.id.short_name();
            let _wait =
                patience.waiting_for(format!("the compiler: {name}, of {count} new kernels"));
            kernel.compiled.wait();
        }
    }
}
