//! A CUDA device that runs nothing, and keeps the C++ of every kernel launched on it. The real
//! launchers then choose the variants, exactly as they would on the card.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cubecl::bytes::Bytes;
use cubecl::cuda::{CudaCompilationOptions, CudaCompiler, CudaRepresentation};
use cubecl::device::DeviceId;
use cubecl::future::DynFut;
use cubecl::ir::features::{Plane, Tma};
use cubecl::ir::{DeviceIdentity, HardwareProperties, MemoryDeviceProperties};
use cubecl::prelude::*;
use cubecl::profile::{ProfileDuration, TimingMethod};
use cubecl::server::{
    BufferBinding, CopyDescriptor, IoError, KernelArguments, KernelResource, ProfileError,
    ProfilingToken, Server, ServerCommunication, ServerError, ServerStorage, ServerUtilities,
};
use cubecl::{
    Compiler, CubeKernel, MemoryAllocationMode, dry_run::LaunchMode, logging::ServerLogger,
};
use cubecl_common::device::{DeviceService, ServerUtilitiesHandle, ServiceId};
use cubecl_cpp::cuda::{arch::CudaArchitecture, mma::CudaCmmaCompiler};
use cubecl_cpp::shared::{
    CompilationOptions, CppSupportedFeatures, register_mma_features, register_wmma_features,
};
use cubecl_environment::stream::StreamId;
use cubecl_server::allocator::PitchedMemoryLayoutPolicy;
use cubecl_server::memory_management::{ManagedMemoryHandle, StreamMemoryReport};
use cubecl_server::storage::{ComputeStorage, ManagedResource};

type CudaServer = <cubecl::cuda::CudaRuntime as cubecl_server::runtime::Runtime>::Server;
type Resource = <<CudaServer as ServerStorage>::Storage as ComputeStorage>::Resource;

/// The compute capabilities of docs/cards.md.
pub const TARGETS: [u32; 8] = [70, 75, 80, 86, 89, 90, 100, 120];
/// A larger allocation panics.
const MEMORY: u64 = 1 << 40;

/// A kernel's description, and its C++ or the reason that it has none.
pub type Source = (String, Result<Transpiled, String>);

pub struct Transpiled {
    pub source: String,
    /// For each argument, whether a failed launch would mark its memory.
    pub written: Vec<bool>,
    /// The positions of the tensor maps among the arguments.
    pub maps: Vec<usize>,
}

/// Each with the positions of its tensor maps among its arguments.
type Launched = Arc<Mutex<Vec<(Box<dyn CubeKernel>, Vec<usize>)>>>;

pub struct Card {
    pub client: Client,
    arch: u32,
    launched: Launched,
    launches: Arc<AtomicUsize>,
}

impl Card {
    /// `arch` is the compute capability, such as 90.
    pub fn new(arch: u32, processors: u32) -> Self {
        // No real card has one of these numbers.
        static NEXT_INDEX: AtomicU16 = AtomicU16::new(1000);
        let id = DeviceId { type_id: 0, index_id: NEXT_INDEX.fetch_add(1, Ordering::Relaxed) };
        let (utilities, _) = ServerUtilities::init(
            ServiceId::of::<Recorder>(id),
            "cuda",
            properties(arch, processors),
            Default::default(),
            Arc::default(),
            PitchedMemoryLayoutPolicy::new(512),
        );
        let (launched, launches) = (Launched::default(), Arc::<AtomicUsize>::default());
        let recorder = Recorder {
            arch,
            utilities: Arc::new(utilities),
            seen: HashSet::new(),
            launched: launched.clone(),
            launches: launches.clone(),
        };
        Self { client: Client::init(id, recorder), arch, launched, launches }
    }

    /// How many launches there have been.
    pub fn launches(&self) -> usize {
        cubecl::future::block_on(self.client.sync()).unwrap();
        self.launches.load(Ordering::Relaxed)
    }

    /// The kernels that were first launched since the last call, each transpiled when it is taken.
    pub fn take_sources(&self) -> impl Iterator<Item = Source> {
        cubecl::future::block_on(self.client.sync()).unwrap();
        let kernels = std::mem::take(&mut *self.launched.lock().unwrap());
        kernels
            .into_iter()
            .map(|(kernel, maps)| (kernel.name().into(), self.transpile(&*kernel, maps)))
    }

    fn transpile(&self, kernel: &dyn CubeKernel, maps: Vec<usize>) -> Result<Transpiled, String> {
        let supports_features = CppSupportedFeatures {
            grid_constants: true,
            clusters: self.arch >= 90,
            fast_math: true,
            fast_tanh: self.arch >= 75,
            elect_sync: self.arch >= 90,
            dp4a: true,
        };
        let cpp = CompilationOptions { supports_features, ..Default::default() };
        let options = CudaCompilationOptions { cpp, ..Default::default() };
        let CudaRepresentation::Cpp(compiled) = cubecl::define_kernel(kernel)
            .and_then(|definition| CudaCompiler::default().compile(definition, &options))
            .map_err(|error| error.to_string())?;
        let hardware = &self.client.properties().hardware;
        let (bytes, units) = (compiled.shared_memory_size, kernel.id().cube_dim.num_elems());
        if bytes > hardware.max_shared_memory_size || units > hardware.max_units_per_cube {
            return Err(format!("needs {bytes} bytes of shared memory, and {units} units"));
        }
        let written = compiled.io.iter().map(|io| io.is_writable()).collect();
        Ok(Transpiled { source: compiled.source, written, maps })
    }
}

/// What cubecl-cuda reports, as far as our launchers ask.
fn properties(arch: u32, processors: u32) -> DeviceProperties {
    let shared_kib = match arch {
        70 => 96,
        75 => 64,
        80 => 163,
        90 | 100 => 227,
        _ => 99,
    };
    let hardware = HardwareProperties {
        load_width: 128,
        vector_register_count: None,
        plane_size_min: 32,
        plane_size_max: 32,
        max_bindings: 1024,
        max_shared_memory_size: shared_kib * 1024,
        max_cube_count: (i32::MAX as u32, 65535, 65535),
        max_units_per_cube: 1024,
        max_cube_dim: (1024, 1024, 64),
        num_streaming_multiprocessors: Some(processors),
        num_tensor_cores: Some(4),
        min_tensor_cores_dim: Some(8),
        num_cpu_cores: None,
        last_level_cache_size: None,
        max_vector_size: VectorSize::MAX,
        cube_mma_reserved_shared_memory: 0,
    };
    let identity = DeviceIdentity { fingerprint: format!("ptx_sm{arch}"), ..Default::default() };
    let memory = MemoryDeviceProperties::new(20 << 30, 512);
    let mut device =
        DeviceProperties::new(Default::default(), memory, hardware, TimingMethod::Device, identity);
    cubecl_cpp::register_supported_types(&mut device);
    let architecture = CudaArchitecture { version: arch, tensor_cores: true };
    register_wmma_features(
        CudaCmmaCompiler::Cpp.supported_cmma_combinations(&architecture),
        &mut device,
    );
    register_mma_features(cubecl_cpp::cuda::supported_mma_combinations(&architecture), &mut device);
    device.features.plane |= Plane::Ops | Plane::Sync;
    device.features.copy_async = arch >= 80;
    if arch >= 90 {
        device.features.tma.insert(Tma::Base);
        device.features.cube_cluster = true;
    }
    device
}

struct Recorder {
    arch: u32,
    utilities: Arc<ServerUtilities>,
    seen: HashSet<KernelId>,
    launched: Launched,
    launches: Arc<AtomicUsize>,
}

impl Server for Recorder {
    unsafe fn launch(
        &mut self,
        kernel: Box<dyn CubeKernel>,
        _: CubeCount,
        arguments: KernelArguments,
        _: StreamId,
        _: LaunchMode,
    ) {
        self.launches.fetch_add(1, Ordering::Relaxed);
        if self.seen.insert(kernel.id()) {
            let is_map =
                |&at: &usize| matches!(arguments.resources[at], KernelResource::TensorMap(_));
            let maps = (0..arguments.resources.len()).filter(is_map).collect();
            self.launched.lock().unwrap().push((kernel, maps));
        }
    }

    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities> {
        self.utilities.clone()
    }

    fn sync(&mut self, _: Vec<BufferBinding>, _: StreamId) -> DynFut<Result<(), ServerError>> {
        Box::pin(async { Ok(()) })
    }

    fn initialize_memory(
        &mut self,
        _: ManagedMemoryHandle,
        size: u64,
        _: StreamId,
    ) -> Result<(), ServerError> {
        assert!(size < MEMORY, "an offline card has less than {size} bytes");
        Ok(())
    }

    fn write(&mut self, _: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {}

    fn read(
        &mut self,
        _: Vec<CopyDescriptor>,
        _: StreamId,
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        let (reason, backtrace) = ("an offline card holds no data".into(), Default::default());
        Box::pin(async { Err(ServerError::Generic { reason, backtrace }) })
    }

    fn check(&mut self, buffers: Vec<BufferBinding>, _: StreamId) -> Result<(), ServerError> {
        let missing =
            IoError::NotFound { backtrace: Default::default(), reason: "too large".into() };
        buffers.iter().all(|buffer| buffer.size < MEMORY).then_some(()).ok_or(missing.into())
    }

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn memory_report(&mut self, _: StreamId) -> Option<StreamMemoryReport> {
        None
    }

    fn memory_cleanup(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        panic!("an offline card has no clock")
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        _: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        panic!("an offline card has no clock")
    }

    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {}
}

impl ServerStorage for Recorder {
    type Storage = <CudaServer as ServerStorage>::Storage;

    fn get_resource(
        &mut self,
        _: BufferBinding,
        _: StreamId,
    ) -> Result<ManagedResource<Resource>, ServerError> {
        panic!("an offline card holds no data")
    }
}

impl DeviceService for Recorder {
    fn init(_: DeviceId) -> Self {
        panic!("`Card::new` makes the recorder")
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}

impl ServerCommunication for Recorder {}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "offline sm_{}", self.arch)
    }
}
