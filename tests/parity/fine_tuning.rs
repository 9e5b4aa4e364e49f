//! The resnet example: its model, on a random checkpoint that `timm` wrote, and its inputs.

#[path = "../../crates/backend-parity/examples/resnet/model.rs"]
mod model;
#[path = "../../crates/backend-parity/examples/resnet/photos.rs"]
mod photos;
#[path = "../../crates/backend-parity/examples/resnet/tuning.rs"]
mod tuning;

use std::path::Path;

use burn::data::dataset::Dataset;
use image::{DynamicImage, ImageEncoder, ImageFormat, RgbImage};

use self::model::{ResNet, ResNetConfig, test_pattern};
use self::tuning::{Schedule, fine_tune};
use crate::support::*;

const CONFIG: &str = include_str!("../records/random-resnet/config.json");

#[derive(serde::Deserialize)]
struct Reference {
    logits: Vec<f64>,
    /// The largest error of PyTorch's autocast.
    bf16_error: f64,
}

fn published(folder: &Path, device: &Device) -> (ResNetConfig, ResNet) {
    let (config, weights) =
        (ResNetConfig::parse(CONFIG.as_bytes()).unwrap(), folder.join("weights"));
    std::fs::write(&weights, include_bytes!("../records/random-resnet/model.safetensors")).unwrap();
    let model = ResNet::load(&config, &weights, device).unwrap();
    (config, model)
}

/// Its upper half is `colour`, and the rest is black.
fn picture(colour: [u8; 3]) -> DynamicImage {
    RgbImage::from_fn(40, 40, |_, row| if row < 20 { colour.into() } else { [0; 3].into() }).into()
}

fn save(image: &DynamicImage, path: &Path, format: ImageFormat) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    image.save_with_format(path, format).unwrap();
}

#[test]
fn logits_agree_with_timm_and_the_learner_fine_tunes_the_model() {
    under_mixed(|device| {
        let reference: Reference =
            serde_json::from_str(include_str!("../records/random-resnet/logits.json")).unwrap();
        let folder = tempfile::tempdir().unwrap();
        for (device, allowed) in
            [(Device::flex(), 1e-4), (device.clone().inner(), 2.0 * reference.bf16_error)]
        {
            let logits =
                download(published(folder.path(), &device).1.logits(test_pattern(32, &device)));
            let misses =
                logits.zip(&Array::new(&[2, 10], reference.logits.clone()), |a, b| (a - b).abs());
            assert!(misses.values.iter().all(|&miss| miss <= allowed), "{misses:?}");
        }

        let images = folder.path().join("images");
        for shade in 0..10 {
            for (class, colour) in [("blue", [0, shade, 200]), ("red", [200, shade, 0])] {
                save(
                    &picture(colour),
                    &images.join(format!("{class}/{shade}.png")),
                    ImageFormat::Png,
                );
            }
        }
        device.seed(1);
        let ((classes, photos), (config, model)) =
            (photos::scan(&images, 32).unwrap(), published(folder.path(), device));
        // One batch holds every photo, since several would come from the loader's threads in any order.
        let (schedule, logs) =
            (Schedule { epochs: 40, batch: 16, learning_rate: 1e-2 }, folder.path().join("logs"));
        let model = model.with_classes(classes.len());
        let tuned = fine_tune(model, photos, config.pretrained_cfg, &schedule, &logs).unwrap();

        let saved = folder.path().join("saved");
        tuned.save(&saved).unwrap();
        let two = ResNetConfig::parse(CONFIG.replace("10", "2").as_bytes()).unwrap();
        let (reloaded, [_, unseen]) = (
            ResNet::load(&two, &saved, &Device::flex()).unwrap(),
            photos::scan(&images, 32).unwrap().1,
        );
        let photos = unseen.get_many((0..unseen.len()).collect()).unwrap();
        let (x, truth) = burn::data::dataloader::batcher::Batcher::batch(
            &config.pretrained_cfg,
            photos,
            &Device::flex(),
        );
        assert!(
            reloaded.logits(x).argmax(1).flatten(0, 1).equal(truth).all().into_scalar::<bool>()
        );
        assert!(report().stock.is_empty(), "{}", report());

        let (model, photos) =
            (published(folder.path(), device).1, photos::scan(&images, 32).unwrap().1);
        let reckless = Schedule { epochs: 1, learning_rate: 1e30, ..schedule };
        let diverged = fine_tune(model, photos, config.pretrained_cfg, &reckless, &logs);
        assert!(diverged.unwrap_err().to_string().contains("lower --learning-rate"));
    });
}

#[test]
fn images_are_read_as_people_save_them() {
    let (folder, grey) = (tempfile::tempdir().unwrap(), picture([200; 3]));
    let at = |name: &str| folder.path().join(name);
    save(&grey, &at("été/IMG_1.JPG"), ImageFormat::Jpeg);
    save(&grey, &at("été/more/misnamed.jpg"), ImageFormat::Png);
    save(&grey, &at("été/web.webp"), ImageFormat::WebP);
    save(&grey.to_luma16().into(), &at("other/deep.png"), ImageFormat::Png);
    save(&grey.to_rgba8().into(), &at("other/alpha.png"), ImageFormat::Png);
    // A camera that is held upside down stores the picture so, and says that in its EXIF.
    let mut encoder = image::codecs::jpeg::JpegEncoder::new(
        std::fs::File::create(at("other/turned.jpeg")).unwrap(),
    );
    encoder
        .set_exif_metadata(
            b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x03\0\0\0\0\0\0\0".into(),
        )
        .unwrap();
    grey.rotate180().write_with_encoder(encoder).unwrap();
    for clutter in ["other/._deep.png", "other/Thumbs.db", "notes.txt", ".DS_Store"] {
        std::fs::write(at(clutter), "no image").unwrap();
    }

    let (classes, parts) = photos::scan(folder.path(), 32).unwrap();
    assert_eq!(
        (classes, parts.each_ref().map(Dataset::len)),
        (vec!["other".into(), "été".into()], [4, 2])
    );
    for (pixels, _) in
        parts.iter().flat_map(|part| part.get_many((0..part.len()).collect()).unwrap())
    {
        assert!(pixels.len() == 32 * 32 * 3 && pixels[0].abs_diff(200) < 8 && pixels[3071] < 8);
    }

    std::fs::write(at("other/broken.png"), "no image").unwrap();
    let refusal = |path: &Path| photos::scan(path, 32).err().unwrap().to_string();
    assert!(refusal(folder.path()).contains("broken.png as a JPEG"));
    assert!(refusal(&at("other")).contains("a folder of images for each of 2 classes"));
    let other = ResNetConfig::parse(CONFIG.replace("resnet18", "resnet50").as_bytes());
    assert!(other.err().unwrap().to_string().contains("try timm/resnet18.a1_in1k"));
}
