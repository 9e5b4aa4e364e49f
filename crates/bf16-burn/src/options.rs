//! What a user chooses, and its installation on a device.

use std::path::{Path, PathBuf};

use bf16_autotune::gemm::Field;
use bf16_autotune::{bundle, cublas, toolkit};
use bf16_kernels::attention::Engine;
use bf16_kernels::gemm::{Fp8, Gemm, KTree, Nodes};
use bf16_kernels::{Dtype, View};
use burn::backend::DispatchDevice;
use burn::tensor::{Device, FloatDType};
use cubecl::prelude::Client;

use crate::Error;
use crate::error::invalid;
use crate::installed::Installed;

/// CUDA device `index`, training in bf16 on our kernels. It replaces `Device::cuda(index)`.
pub fn cuda(index: usize) -> Result<Device, Error> {
    Options::default().install(Device::cuda(index))
}

/// Writes every kernel and tuning result in the cache to `path`, for [`Options::bundle`] on a
/// machine with the same card. Run a few steps of the job on `device` first.
pub fn save_bundle(device: &Device, path: impl AsRef<Path>) -> Result<(), Error> {
    let installed = Installed::on(device.as_dispatch()).ok_or_else(|| {
        invalid("a bundle is of an installed device: pass the one that `install` gave")
    })?;
    crate::check(device)?;
    bundle::save(&installed.client, path.as_ref()).map_err(Error::Bundle)
}

/// How a device trains.
///
/// ```no_run
/// use burn::tensor::{Device, FloatDType};
///
/// let options = bf16_burn::Options::default().dtype(FloatDType::F16).strict(true);
/// let device = options.install(Device::cuda(0))?;
/// # Ok::<(), bf16_burn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Options {
    pub(crate) dtype: FloatDType,
    pub(crate) autocast: bool,
    pub(crate) strict: bool,
    pub(crate) deterministic: bool,
    pub(crate) stochastic_rounding: bool,
    pub(crate) fp8: bool,
    pub(crate) fp8_smallest_layer: usize,
    max_tensor_parallel: Option<usize>,
    bf16_tree_nodes: bool,
    cublas: bool,
    gemm_kernel: Option<String>,
    attention_kernel: Option<String>,
    bundle: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            dtype: FloatDType::BF16,
            autocast: false,
            strict: false,
            deterministic: false,
            stochastic_rounding: false,
            fp8: false,
            fp8_smallest_layer: 1800,
            max_tensor_parallel: Some(8),
            bf16_tree_nodes: false,
            cublas: false,
            gemm_kernel: None,
            attention_kernel: None,
            bundle: None,
        }
    }
}

impl Options {
    /// The half type: `BF16`, the default, or `F16`.
    pub fn dtype(self, dtype: FloatDType) -> Self {
        Self { dtype, ..self }
    }

    /// Keeps tensors in f32, and rounds only the operands of matmul, linear and attention.
    pub fn autocast(self, autocast: bool) -> Self {
        Self { autocast, ..self }
    }

    /// Panics instead of falling back to a stock kernel, or of skipping an autotune candidate
    /// that failed.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Gives a row the same bits for any batch size, run or tuning result.
    pub fn deterministic(self, deterministic: bool) -> Self {
        Self { deterministic, ..self }
    }

    /// The most shards whose results must agree bit for bit: a power of two, 8 by default. It sets
    /// the leaves of the K-tree, so it is part of the result's definition.
    pub fn max_tensor_parallel(self, shards: usize) -> Self {
        Self { max_tensor_parallel: Some(shards), ..self }
    }

    /// Gives the K-tree leaves 32 wide. They serve any number of shards, and are slower.
    pub fn narrowest_tree_leaves(self) -> Self {
        Self { max_tensor_parallel: None, ..self }
    }

    /// Rounds every leaf and node of the K-tree to bf16, which is less accurate.
    pub fn bf16_tree_nodes(self, bf16_tree_nodes: bool) -> Self {
        Self { bf16_tree_nodes, ..self }
    }

    /// Adam, AdamW and SGD keep no f32 master weights, and round each update stochastically.
    pub fn stochastic_rounding(self, stochastic_rounding: bool) -> Self {
        Self { stochastic_rounding, ..self }
    }

    /// Runs the three products of each large Linear layer in FP8. It needs Ada, Hopper or later.
    pub fn fp8(self, fp8: bool) -> Self {
        Self { fp8, ..self }
    }

    /// A layer stays in the half type if the harmonic mean of its rows, inputs and outputs is under
    /// `size`. Under the default, 1,800, casting its operands costs more than FP8 saves.
    pub fn fp8_smallest_layer(self, size: usize) -> Self {
        Self { fp8_smallest_layer: size, ..self }
    }

    /// Lets cuBLAS compete with our GEMM kernels.
    pub fn cublas(self, cublas: bool) -> Self {
        Self { cublas, ..self }
    }

    /// Forces a GEMM kernel, or a family of them, by the name that `bf16 tune` prints.
    pub fn gemm_kernel(self, name: &str) -> Self {
        Self { gemm_kernel: Some(name.into()), ..self }
    }

    /// Forces attention's kernels: `wgmma`, `mma` or `portable`.
    pub fn attention_kernel(self, name: &str) -> Self {
        Self { attention_kernel: Some(name.into()), ..self }
    }

    /// Takes compiled kernels and tuning results from a file that [`save_bundle`] wrote. The job
    /// that made it then needs neither NVRTC nor CUDA's headers.
    pub fn bundle(self, path: impl Into<PathBuf>) -> Self {
        Self { bundle: Some(path.into()), ..self }
    }

    /// Routes the operations on `device` to our kernels, and makes the half type its default.
    /// Call it before the device's first tensor is made. A later call may change any option that
    /// leaves the default type as it is.
    pub fn install(self, mut device: Device) -> Result<Device, Error> {
        let half = half_dtype(self.dtype)?;
        let DispatchDevice::Cube(cube) = device.as_dispatch().clone().inner() else {
            return Err(invalid("our kernels need a CubeCL device, such as Device::cuda(0)"));
        };
        bf16_autotune::install();
        crate::hook::install()?;
        #[cfg(feature = "fusion")]
        crate::fusion::configure();
        if let cubecl::Device::Cuda(card) = &cube {
            toolkit::driver(card.index)?;
            if self.bundle.is_none() {
                toolkit::nvrtc_for_card(card.index)?;
                toolkit::headers()?;
            }
        }
        let client = cube.client();
        self.bundle
            .iter()
            .try_for_each(|path| bundle::load(&client, path))
            .map_err(Error::Bundle)?;
        let (tree, field, attention) =
            (self.tree()?, self.field(&client, half)?, self.attention(&client)?);

        let default = if self.autocast { FloatDType::F32 } else { self.dtype };
        if !device.supports_dtype(default) {
            return Err(Error::UnsupportedDType(default));
        }
        if device.configure(default).is_err() && device.settings().float_dtype != default {
            return Err(Error::AlreadyInUse(device.settings().float_dtype));
        }
        if self.deterministic {
            crate::stock_sums::watch();
        }
        Installed::register(cube, client, self, field, tree, attention);
        Ok(device)
    }

    fn tree(&self) -> Result<KTree, Error> {
        let tree =
            self.max_tensor_parallel.map_or(Ok(KTree::fine()), KTree::coarse).map_err(invalid)?;
        Ok(tree.with_nodes(if self.bf16_tree_nodes { Nodes::Bf16 } else { Nodes::F32 }))
    }

    fn attention(&self, client: &Client) -> Result<Engine, Error> {
        let Some(name) = &self.attention_kernel else { return Ok(Engine::best(client)) };
        let engine = Engine::ALL.into_iter().find(|engine| engine.name() == name);
        let engine = engine.ok_or_else(|| {
            invalid(format!("no attention kernel is named {name:?}: choose wgmma, mma or portable"))
        })?;
        engine.applies(client).map(|()| engine).map_err(|why| cannot_force(name, &why))
    }

    fn field(&self, client: &Client, half: Dtype) -> Result<Field, Error> {
        if self.cublas {
            if self.deterministic {
                return Err(invalid(
                    "cuBLAS sums in an order of its own: turn off cublas or deterministic",
                ));
            }
            cublas::applies(client).map_err(|why| {
                Error::Machine(format!("cannot use cuBLAS: {why}. Turn the option off"))
            })?;
        }
        if self.fp8 && self.deterministic {
            return Err(invalid("FP8's scales depend on the batch: turn off fp8 or deterministic"));
        }
        // The plain kernel multiplies FP8 on any device, which is of use only to test.
        if self.fp8 && self.gemm_kernel.as_deref() != Some("plain") {
            Fp8::applies(client).map_err(|why| {
                Error::Machine(format!("cannot use FP8: this device has {why}, which came with Ada and Hopper. Turn the option off"))
            })?;
        }
        let field = Field::default().with_cublas(self.cublas);
        let Some(name) = &self.gemm_kernel else { return Ok(field) };
        let field = field.only(name).map_err(invalid)?;
        let square = View::empty(client, &[8, 8], half);
        let probe = Gemm::new(square.clone(), square).map_err(invalid)?;
        let refusals: Option<Vec<_>> =
            field.kernels().map(|kernel| kernel.applies(client, &probe).err()).collect();
        refusals.map_or(Ok(field), |why| Err(cannot_force(name, &why[0])))
    }
}

fn cannot_force(name: &str, why: &bf16_kernels::Error) -> Error {
    invalid(format!("{name} cannot run on this device ({why}): force another kernel, or none"))
}

pub(crate) fn half_dtype(dtype: FloatDType) -> Result<Dtype, Error> {
    match dtype {
        FloatDType::BF16 => Ok(Dtype::Bf16),
        FloatDType::F16 => Ok(Dtype::F16),
        other => Err(invalid(format!("{other:?} is not a half type: choose BF16 or F16"))),
    }
}
