//! The MLP example's data.

#[path = "../../crates/backend-parity/examples/mlp/digits.rs"]
mod example;

use std::io::Write;

use example::Digits;

#[test]
fn mnist_is_read_gzipped_or_not_and_a_damaged_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let read = || Digits::read(folder.path(), "train").map_err(|error| error.to_string());
    assert!(read().err().unwrap().starts_with("no train-images-idx3-ubyte in"));

    let images = [&[0, 0, 8, 3, 0, 0, 0, 1, 0, 0, 0, 28, 0, 0, 0, 28], &[51; 784][..]].concat();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(&images).unwrap();
    std::fs::write(folder.path().join("train-images-idx3-ubyte.gz"), packed.finish().unwrap())
        .unwrap();
    let labels = folder.path().join("train-labels.idx1-ubyte");
    std::fs::write(&labels, [0, 0, 8, 1, 0, 0, 0, 1, 7]).unwrap();
    let digits = read().unwrap();
    assert_eq!((digits.pixels, digits.labels), (vec![0.2; 784], vec![7]));

    std::fs::write(&labels, [0, 0, 8, 1, 0, 0, 0, 2, 7]).unwrap();
    assert!(read().err().unwrap().contains("train-labels.idx1-ubyte is not a whole IDX file"));
    assert_eq!(Digits::made_up(3, 1).labels, [0, 1, 2]);
}
