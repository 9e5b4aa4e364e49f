//! Loss curves as a picture.

use anyhow::Result;
use plotters::prelude::*;

const COLORS: [RGBColor; 2] = [RGBColor(0x1f, 0x77, 0xb4), RGBColor(0xe6, 0x7e, 0x22)];

/// An SVG of each named list of losses, one for each step from the first.
pub fn svg(curves: &[(&str, &[f32])]) -> Result<String> {
    let all = || curves.iter().flat_map(|(_, losses)| losses.iter().copied());
    let top = all().filter(|loss| loss.is_finite()).fold(f32::EPSILON, f32::max) * 1.05;
    let steps = curves.iter().map(|(_, losses)| losses.len()).fold(2, usize::max);

    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, (720, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(48)
        .build_cartesian_2d(1..steps, 0.0..top)?;
    chart.configure_mesh().max_light_lines(1).x_desc("step").y_desc("loss").draw()?;
    for ((name, losses), color) in curves.iter().zip(COLORS.into_iter().cycle()) {
        let points = (1..).zip(losses.iter().copied());
        chart
            .draw_series(LineSeries::new(points, color))?
            .label(*name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], color));
    }
    chart.configure_series_labels().position(SeriesLabelPosition::UpperRight).draw()?;
    area.present()?;
    drop((chart, area));
    Ok(text)
}

#[test]
fn any_number_of_steps_is_drawn() {
    for steps in [0, 1, 2, 7, 100_000] {
        let text = svg(&[("a < b", &vec![1.5; steps])]).unwrap();
        assert!(text.contains("a &lt; b") && text.trim_end().ends_with("</svg>"), "{steps}");
    }
}
