//! Checks the options against a device, and routes its operations to our kernels.

use std::path::Path;

use bf16_autotune::gemm::Field;
use bf16_autotune::{bundle, cublas, toolkit};
use bf16_kernels::attention::Engine;
use bf16_kernels::gemm::{Fp8, Gemm, KTree, Nodes};
use bf16_kernels::{Dtype, View};
use burn::backend::DispatchDevice;
use burn::tensor::{Device, FloatDType};
use cubecl::prelude::Client;

use crate::error::{Error, invalid};
use crate::installed::Installed;
use crate::options::{Options, half_dtype};

/// CUDA device `index`, whose tensors are f32 and whose products run in bf16 on our kernels. It
/// replaces `Device::cuda(index)`.
pub fn mixed(index: usize) -> Result<Device, Error> {
    Options::default().mixed(true).install(Device::cuda(index))
}

/// The same with every tensor in bf16, so that a model's own arithmetic is rounded too.
pub fn cuda(index: usize) -> Result<Device, Error> {
    Options::default().install(Device::cuda(index))
}

/// Writes every kernel and tuning result in the cache to `path`, for [`Options::bundle`] on a
/// machine with the same card. Run a few steps of the job on `device` first.
pub fn save_bundle(device: &Device, path: impl AsRef<Path>) -> Result<(), Error> {
    let installed = Installed::on(device.as_dispatch()).ok_or_else(|| {
        invalid("a bundle is of an installed device: pass the one that `install` gave")
    })?;
    crate::status::check(device)?;
    bundle::save(&installed.client, path.as_ref()).map_err(Error::Bundle)
}

impl Options {
    /// Routes the operations on `device` to our kernels. Its default type becomes the half type,
    /// or f32 under `mixed` and `autocast`. Call it before the device's first tensor is made. A
    /// later call may change any option that leaves the default type as it is.
    pub fn install(self, mut device: Device) -> Result<Device, Error> {
        let half = half_dtype(self.dtype)?;
        self.check_mode()?;
        let DispatchDevice::Cube(cube) = device.as_dispatch().clone().inner() else {
            return Err(invalid("our kernels need a CubeCL device, such as Device::cuda(0)"));
        };
        bf16_autotune::install();
        crate::hook::install()?;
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

        let default = if self.mixed || self.autocast { FloatDType::F32 } else { self.dtype };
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

    fn check_mode(&self) -> Result<(), Error> {
        if self.mixed && self.autocast {
            return Err(invalid(
                "mixed rounds the results of products, and autocast does not: turn one of them off",
            ));
        }
        if self.mixed && self.stochastic_rounding {
            return Err(invalid(
                "under mixed the weights are f32, so no update is rounded: turn off stochastic_rounding or mixed",
            ));
        }
        Ok(())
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
