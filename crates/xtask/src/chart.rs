//! The README's chart.

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde_json::Value;

use crate::shell::root;

/// Each row's label, and the gate that it shows.
const ROWS: [(&str, &str); 8] = [
    ("GPT-2 step", "step_gpt2"),
    ("Llama-style step", "step_llama"),
    ("Attention, 4x16x4096x128", "attention/4x16x4096x128/cuDNN"),
    ("GEMM 5120x768x2048", "gemm_bf16/5120x768x2048/forward"),
    ("GEMM 5120x2048x8192", "gemm_bf16/5120x2048x8192/forward"),
    ("GEMM 4096x4096x4096", "gemm_bf16/4096x4096x4096/forward"),
    ("GEMM 8192x8192x8192", "gemm_bf16/8192x8192x8192/forward"),
    ("GEMM 16384x768x50304", "gemm_bf16/16384x768x50304/forward"),
];
const SERIES: [(&str, &str, RGBColor); 2] = [
    ("bf16-burn", "docs/gates.jsonl", RGBColor(0x1f, 0x77, 0xb4)),
    ("stock Burn", "docs/stock-burn.jsonl", RGBColor(0xaa, 0xaa, 0xaa)),
];
/// In pixels: where the bars start, the length of a ratio of 1, and the height of a row.
const LEFT: i32 = 400;
const PAR: f64 = 220.0;
const ROW: i32 = 36;

pub fn lines_of(file: &'static str) -> Result<Vec<Value>> {
    let text = std::fs::read_to_string(root().join(file)).context(file)?;
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

pub fn draw() -> Result<()> {
    let [ours, stock] = SERIES.map(|(_, file, _)| lines_of(file));
    let all_lines = [ours?, stock?];
    let is_measured =
        |(_, gate): &(&str, &str)| all_lines[0].iter().any(|line| line["gate"] == *gate);
    let rows: Vec<_> = ROWS.into_iter().filter(is_measured).collect();
    let (path, bottom) = (root().join("docs/chart.svg"), ROW * (rows.len() as i32 + 1));
    let area = SVGBackend::new(&path, (860, bottom as u32 + 30)).into_drawing_area();
    area.fill(&WHITE)?;
    let write = |text: &str, at, side| {
        let style = TextStyle::from(("sans-serif", 16)).pos(Pos::new(side, VPos::Center));
        area.draw_text(text, &style, at)
    };
    for (series, ((name, _, color), lines)) in (0..).zip(SERIES.into_iter().zip(&all_lines)) {
        for (row, &(label, gate)) in (1..).zip(&rows) {
            let on_stock = gate.replace("gemm_bf16", "gemm_stock");
            let is_row = |line: &&Value| line["gate"] == gate || line["gate"] == on_stock;
            let Some(line) = lines.iter().rfind(is_row) else { continue };
            let (ratio, peer) = line["ratio"].as_f64().zip(line["peer"].as_str()).context(gate)?;
            let (top, right) = (row * ROW + series * 14, LEFT + (ratio * PAR) as i32);
            area.draw(&Rectangle::new([(LEFT, top), (right, top + 13)], color.filled()))?;
            write(&format!("{ratio:.2}"), (right + 6, top + 7), HPos::Left)?;
            if series == 0 {
                write(&format!("{label} / {peer}"), (LEFT - 8, top + 14), HPos::Right)?;
            }
        }
        let left = LEFT + series * 130;
        area.draw(&Rectangle::new([(left, 8), (left + 13, 21)], color.filled()))?;
        write(name, (left + 19, 15), HPos::Left)?;
    }
    let par = LEFT + PAR as i32;
    area.draw(&PathElement::new([(par, ROW - 6), (par, bottom)], BLACK.mix(0.4)))?;
    write("the peer's speed", (par, bottom + 12), HPos::Center)?;
    Ok(area.present()?)
}
