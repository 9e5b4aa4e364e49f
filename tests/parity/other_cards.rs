//! A sample of Burn's own kernels, compiled for each card of docs/cards.md that the NVRTC in use
//! can target. `cargo xtask test` runs these with an old CUDA 12 as well as with CUDA 13.

use std::time::Duration;

use bf16_autotune::toolkit::{self, Missing};
use bf16_reference::process::{again, log_of, role};
use burn::backend::ops::{ConvOptions, FloatTensorOps, ModuleOps};
use burn::tensor::BoolDType;
use burn_cubecl::CubeBackend as Stock;
use burn_cubecl::kernel::conv::{ConvStrategy, conv_forward};
use burn_cubecl::kernel::reduce::{KernelReduceStrategy, SumStrategy, sum};
use burn_cubecl::ops::numeric::empty_device_dtype;
use cubecl::cuda::nvrtc::{Nvrtc, Output};
use cubecl::prelude::{BufferArg, Client, CubeCount, CubeDim, ElemType};

use crate::offline_card::{Card, TARGETS};
use crate::support::*;

/// Fusion needs a real device, so this stands for what it makes of a chain of elementwise ops.
mod fused {
    use cubecl::prelude::*;

    #[cube(launch_unchecked)]
    pub fn chain<F: Float, N: Size>(x: &mut [Vector<F, N>], #[define(F)] _dtype: ElemType) {
        let (a, b, c) = (x[0], x[1], x[2]);
        x[3] = a * b + c;
        x[4] = (a - b / c).tanh() + a.exp() + a.ln() + a.log1p() + a.sqrt() + a.powf(b);
        x[5] = a.sin() + a.cos() + a.erf() + a.abs() + a.recip() + a.floor() + a.ceil() + a.round();
        x[6] = select_many(a.less_than(&b), max(a, b), min(a, -c)) % b;
    }
}

fn launch_sample(client: &Client, dtype: DType) {
    let tensor = |shape: &[usize]| {
        let device = cubecl::Device::Cuda(Default::default());
        empty_device_dtype(client.clone(), device, shape.into(), dtype)
    };
    let element: ElemType = burn::backend::cubecl::dtype_to_elem_type(dtype);
    for width in [1, 8] {
        let (cubes, units) = (CubeCount::new_single(), CubeDim::new_single());
        // SAFETY: an offline card runs nothing.
        unsafe {
            let x = BufferArg::from_raw_parts(client.empty(128), 7 * width);
            fused::chain::launch_unchecked(client, cubes, units, width, x, element);
        }
    }
    let (x, images) = (tensor(&[3, 5]), tensor(&[1, 3, 9, 9]));
    let mask = Stock::float_lower(x.clone(), Stock::float_tanh(x.clone()), BoolDType::U8);
    Stock::float_mask_where(x.clone(), mask, x.clone());
    sum(x, SumStrategy::Chained(KernelReduceStrategy::Unspecified)).unwrap();
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    conv_forward(images.clone(), tensor(&[5, 3, 3, 3]), None, options, ConvStrategy::Direct)
        .unwrap();
    Stock::avg_pool2d(images, [2; 2], [2; 2], [0; 2], true, false);
}

fn nvrtc() -> &'static Nvrtc {
    Nvrtc::get().expect("no NVRTC: run `cargo xtask test`")
}

#[test]
fn a_sample_of_stock_kernels_compiles_for_every_target() {
    let targets = TARGETS.into_iter().filter(|&arch| toolkit::nvrtc_for_target(arch).is_ok());
    let compiled = targets.inspect(|&arch| {
        let card = Card::new(arch, 132);
        // The two types differ in what old cards and headers lack, and no later card adds to that.
        let dtypes = if arch <= 80 { &HALVES[..] } else { &HALVES[..1] };
        dtypes.iter().for_each(|&dtype| launch_sample(&card.client, dtype));
        let target = format!("sm_{arch}{}", if arch >= 90 { "a" } else { "" });
        let kernels = card.take_sources().inspect(|(kernel, transpiled)| {
            let source = transpiled.as_ref().map_err(String::clone).map(|kernel| &kernel.source);
            let cubin = source.and_then(|source| nvrtc().compile(source, &target, Output::Cubin));
            cubin.unwrap_or_else(|log| panic!("{kernel} for {target}: {log}"));
        });
        assert!(kernels.count() >= 8);
    });
    assert!(compiled.count() >= 6);
}

#[test]
fn an_nvrtc_that_cannot_target_the_card_is_refused_with_the_way_out() {
    let (capability, way_out) = match nvrtc().version().unwrap() {
        (12, _) => (121, "Install a newer CUDA toolkit"),
        _ => (70, "Install a CUDA 12 toolkit"),
    };
    let refusal = toolkit::nvrtc_for_target(capability).unwrap_err();
    assert!(
        matches!(refusal, Missing::NvrtcForCard { .. }) && refusal.to_string().contains(way_out)
    );
    assert!(toolkit::nvrtc_for_target(90).is_ok());
}

/// Windows has no other name for it, and neither do NVIDIA's wheels.
#[test]
#[cfg(target_os = "linux")]
fn nvrtc_is_found_under_its_versioned_name_alone() {
    let major = nvrtc().version().unwrap().0;
    if let Some(expected) = role() {
        return assert_eq!(major.to_string(), expected);
    }
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let loaded = maps.split_whitespace().find(|word| word.contains("/libnvrtc.so")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(loaded, folder.path().join(format!("libnvrtc.so.{major}"))).unwrap();
    log_of(again(&major.to_string()).env("LD_LIBRARY_PATH", folder.path()).spawn().unwrap());
}

#[test]
fn a_process_ends_cleanly_while_other_threads_compile() {
    const SOURCE: &str = "#include <cuda_fp16.h>
        __global__ void waves(float* x) { for (int i = 0; i < 8; i++) x[i] = cosf(x[i + 1]); }";
    if let Some(milliseconds) = role() {
        let nvrtc = nvrtc();
        for target in [75, 80, 90, *nvrtc.targets().unwrap().last().unwrap()] {
            let compile = move || nvrtc.compile(SOURCE, &format!("sm_{target}"), Output::Cubin);
            std::thread::spawn(move || while compile().is_ok() {});
        }
        return std::thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
    }
    nvrtc().compile(SOURCE, "sm_90a", Output::Cubin).unwrap();
    for milliseconds in (0..8).map(|step| step * 100) {
        log_of(again(&milliseconds.to_string()).spawn().unwrap());
    }
}
