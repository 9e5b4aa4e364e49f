//! cuBLAS on our buffers and our stream: the peer of the gates, and an opt-in candidate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::sync::OnceLock;

use bf16_kernels::gemm::Gemm;
use bf16_kernels::{Dtype, Error, View};
use cubecl::prelude::Client;
use cudarc::cublas::result::{self, CublasError};
use cudarc::cublas::sys::{self, cublasOperation_t as Operation, cudaDataType as DataType};
use cudarc::driver::result::malloc_sync;
use cudarc::driver::sys::CUstream;

use crate::stream;

/// What NVIDIA advises for Hopper. Without one, cuBLAS allocates, which a graph cannot record.
const WORKSPACE_BYTES: usize = 32 << 20;

/// How cuBLAS may add the parts of a split K.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// In f32, as our kernels do.
    F32,
    /// In the output's type where that is faster, as PyTorch allows by default.
    Fastest,
}

/// Whether cuBLAS can run on this device, or why not.
pub fn applies(client: &Client) -> Result<(), Error> {
    static PRESENT: OnceLock<bool> = OnceLock::new();
    if client.name() != "cuda" {
        return Err(Error::DoesNotApply("not a CUDA device"));
    }
    // SAFETY: it only loads NVIDIA's library.
    let present = *PRESENT.get_or_init(|| unsafe { sys::is_culib_present() });
    present.then_some(()).ok_or(Error::DoesNotApply("libcublas.so is not on the library path"))
}

/// The operands of `gemm`, if cuBLAS can read them.
pub(crate) fn operands(gemm: &Gemm) -> Result<[View; 2], Error> {
    let operands = gemm.strided_operands()?;
    operands.iter().try_for_each(|view| Matrices::of(view).map(drop))?;
    Ok(operands)
}

/// Queues `gemm`, and returns its result.
pub fn launch(client: &Client, gemm: &Gemm, reduction: Reduction) -> Result<View, Error> {
    applies(client)?;
    let ([lhs, rhs], [matrices, out]) = (operands(gemm)?, gemm.strided_output(client));
    submit(client, [lhs, rhs, matrices], gemm.has_bias(), reduction)?;
    gemm.complete(client, &out);
    Ok(out)
}

/// Queues `[M, K] x [K, N]` in f32, rounded to tf32 as Burn's f32 product is.
pub fn launch_tf32(client: &Client, lhs: View, rhs: View) -> Result<View, Error> {
    applies(client)?;
    let out = match (lhs.shape(), rhs.shape(), [lhs.dtype(), rhs.dtype()]) {
        (&[m, k], &[depth, n], [Dtype::F32, Dtype::F32]) if k == depth => {
            View::empty(client, &[m, n], Dtype::F32)
        }
        _ => return Err(Error::Invalid("expected f32 operands [M, K] and [K, N]".into())),
    };
    submit(
        client,
        [lhs, rhs, out.clone()].map(|view| view.with_rank(3)),
        false,
        Reduction::Fastest,
    )?;
    Ok(out)
}

/// A batch of matrices as cuBLAS, which is column-major, sees their transposes.
#[derive(Clone, Copy)]
struct Matrices {
    operation: Operation,
    dtype: DataType,
    pitch: i32,
    stride: i64,
}

impl Matrices {
    fn of(view: &View) -> Result<Self, Error> {
        let (shape, strides) = (view.shape(), view.strides());
        let pitch = |outer: usize, inner: usize| {
            let pitch = if shape[outer] == 1 { shape[inner] } else { strides[outer] };
            let dense_lines = (strides[inner] == 1 || shape[inner] == 1) && pitch >= shape[inner];
            i32::try_from(pitch).ok().filter(|_| dense_lines)
        };
        let (operation, pitch) = match (pitch(1, 2), pitch(2, 1)) {
            (Some(pitch), _) => (Operation::CUBLAS_OP_N, pitch),
            (_, Some(pitch)) => (Operation::CUBLAS_OP_T, pitch),
            _ => return Err(Error::DoesNotApply("no contiguous dimension")),
        };
        let dtype = match view.dtype() {
            Dtype::Bf16 => DataType::CUDA_R_16BF,
            Dtype::F16 => DataType::CUDA_R_16F,
            Dtype::F32 => DataType::CUDA_R_32F,
            _ => return Err(Error::DoesNotApply("an unknown dtype")),
        };
        Ok(Self { operation, dtype, pitch, stride: strides[0] as i64 })
    }
}

fn submit(
    client: &Client,
    views: [View; 3],
    adds: bool,
    reduction: Reduction,
) -> Result<(), Error> {
    let [batches, m, k] = [0, 1, 2].map(|dim| views[0].shape()[dim] as i32);
    let n = views[1].shape()[2] as i32;
    let (a, b, c) = (Matrices::of(&views[0])?, Matrices::of(&views[1])?, Matrices::of(&views[2])?);
    let compute = match a.dtype {
        DataType::CUDA_R_32F => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
    };
    let multiply = move |stream: CUstream, at: &[u64]| {
        let (alpha, beta) = (1f32, f32::from(adds));
        let [lhs, rhs, out] =
            [at[0], at[1], at[at.len() - 1]].map(|address| address as *mut c_void);
        // SAFETY: the addresses are those of the views, which the layouts describe.
        unsafe {
            result::gemm_strided_batched_ex(
                handle(stream, reduction)?,
                b.operation,
                a.operation,
                n,
                m,
                k,
                (&raw const alpha).cast(),
                rhs,
                b.dtype,
                b.pitch,
                b.stride,
                lhs,
                a.dtype,
                a.pitch,
                a.stride,
                (&raw const beta).cast(),
                out,
                c.dtype,
                c.pitch,
                c.stride,
                batches,
                compute,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
    };
    let [lhs, rhs, out] = views;
    let reads = [lhs, rhs].into_iter().chain(adds.then(|| out.clone())).collect();
    stream::submit(client, reads, out, move |stream, at| {
        multiply(stream, at).map_err(|error| format!("cuBLAS: {error}"))
    })
}

/// One for each stream, as a handle's workspace cannot be shared between them.
fn handle(stream: CUstream, reduction: Reduction) -> Result<sys::cublasHandle_t, CublasError> {
    thread_local! {
        static HANDLES: RefCell<HashMap<CUstream, sys::cublasHandle_t>> = RefCell::default();
    }
    let math = match reduction {
        Reduction::F32 => sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
        Reduction::Fastest => sys::cublasMath_t::CUBLAS_DEFAULT_MATH,
    };
    HANDLES.with_borrow_mut(|handles| {
        let handle = match handles.entry(stream) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let handle = result::create_handle()?;
                // SAFETY: the handle is new, and CubeCL's streams live as long as its server.
                unsafe {
                    result::set_stream(handle, stream.cast())?;
                    let workspace = malloc_sync(WORKSPACE_BYTES).map_err(|_| {
                        CublasError(sys::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED)
                    })?;
                    sys::cublasSetWorkspace_v2(handle, workspace as *mut c_void, WORKSPACE_BYTES)
                        .result()?;
                }
                *entry.insert(handle)
            }
        };
        // SAFETY: handles are never destroyed.
        unsafe { sys::cublasSetMathMode(handle, math) }.result().map(|()| handle)
    })
}
