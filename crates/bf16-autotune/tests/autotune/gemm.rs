use bf16_autotune::gemm::{Candidate, Field, launch};
use bf16_autotune::{Outcome, summary};
use bf16_kernels::gemm::{Gemm, Kernel};
use bf16_kernels::{Dtype, Error, View};
use bf16_reference::gemm::matmul;
use bf16_reference::{Array, Format, Tolerance};

use crate::process::{Machine, client, role};

fn upload(array: &Array) -> View {
    View::from_values(&client(), &array.to_f32(), &array.shape, Dtype::F16)
}

fn download(view: &View) -> Array {
    Array::new(view.shape(), view.to_values(&client()).unwrap())
}

/// Checks the product, and that tuning left the operands as they were.
fn multiply([m, k, n]: [usize; 3], field: Field) -> Result<Candidate, Error> {
    let arrays =
        [([m, k], 1), ([k, n], 2)].map(|(shape, seed)| Array::normal(&shape, seed, Format::F16));
    let views = arrays.each_ref().map(upload);
    let (out, winner) = launch(&client(), &Gemm::new(views[0].clone(), views[1].clone())?, field)?;
    Tolerance::long_sum(Format::F16).assert(
        &download(&out),
        &matmul(&arrays[0], &arrays[1]),
        "the product",
    );
    assert_eq!(views.each_ref().map(download), arrays);
    Ok(winner)
}

#[test]
fn a_few_kernels_are_tried_once_for_a_range_of_sizes() {
    let Some(role) = role() else {
        let machine = Machine::cold();
        return drop(["cold", "warm"].map(|role| machine.run(role)));
    };
    let winners: Vec<_> =
        (33..=64).map(|m| multiply([m, 64, 48], Field::default()).unwrap()).collect();
    assert!(winners.iter().all(|winner| winner.to_string().contains("mma")));
    let summary = summary();
    assert_eq!((summary.tunings.len(), summary.failures()), (1, 0), "{summary}");
    assert_eq!(summary.tunings[0].problem, "f16 NN up to 64x64x64");
    assert_eq!(summary.tunings[0].cached, role == "warm");
    assert!(summary.count(Outcome::Slower) <= 2 && summary.count(Outcome::NotTried) >= 2);
    assert_eq!(summary.skips.contains_key("no TMA"), client().properties().features.tma.is_empty());
}

#[test]
fn a_winner_for_aligned_sizes_is_not_forced_on_their_neighbours() {
    if role().is_none() {
        return drop(Machine::cold().run("child"));
    }
    for n in [8, 7] {
        let [lhs, rhs] = [[512, 128], [128, n]].map(|shape| upload(&Array::full(&shape, 1.0)));
        let (out, _) = launch(&client(), &Gemm::new(lhs, rhs).unwrap(), Field::default()).unwrap();
        assert_eq!(download(&out), Array::full(&[512, n], 128.0));
    }
}

#[test]
fn a_kernel_can_be_forced_by_name() {
    if role().is_none() {
        let log = Machine::cold().run("child");
        return assert!(log.contains("winner 'plain' uses no tensor cores"), "{log}");
    }
    let only = |name| Field::default().only(name);
    assert_eq!(multiply([9, 9, 9], only("plain").unwrap()), Ok(Candidate::Ours(Kernel::PLAIN)));
    assert!(only("fastest").unwrap_err().to_string().contains("choose from wgmma-"));
    if client().name() != "cuda" {
        assert_eq!(multiply([9, 9, 9], only("wgmma").unwrap()), Err(Error::DoesNotApply("no TMA")));
    }
}

#[test]
fn cublas_competes_only_when_asked() {
    if role().is_none() {
        return drop(Machine::cold().run("child"));
    }
    let plain = Field::default().only("plain").unwrap();
    let winners =
        [plain, plain.with_cublas(true)].map(|field| multiply([300, 512, 200], field).unwrap());
    let on_cuda = client().name() == "cuda";
    assert_eq!(winners.map(|winner| winner == Candidate::Cublas), [false, on_cuda]);
    assert_eq!(summary().skips.contains_key("not a CUDA device"), !on_cuda);
    assert_eq!(summary().failures(), 0);
}

#[test]
fn strides_that_cublas_cannot_read_have_a_tuning_of_their_own() {
    if role().is_none() {
        return drop(Machine::cold().run("child"));
    }
    let field = Field::default().only("plain").unwrap().with_cublas(true);
    let ones = |shape: &[usize]| upload(&Array::full(shape, 1.0));
    // Both are unaligned, and summed along their rows. The second repeats one row.
    let winners = [ones(&[300, 511]), ones(&[1, 511]).broadcast(&[300, 511])].map(|lhs| {
        let gemm = Gemm::new(lhs, ones(&[511, 200])).unwrap();
        let (out, winner) = launch(&client(), &gemm, field).unwrap();
        assert_eq!(download(&out), Array::full(&[300, 200], 511.0));
        winner
    });
    assert_eq!(winners[1], Candidate::Ours(Kernel::PLAIN));
    let summary = summary();
    let defies = summary.tunings.iter().filter(|tuning| tuning.problem.ends_with("not for cuBLAS"));
    assert_eq!((summary.tunings.len(), defies.count(), summary.failures()), (2, 1, 0), "{summary}");
    assert_eq!(summary.skips.contains_key("no contiguous dimension"), client().name() == "cuda");
}
