//! The sweep as one SVG. It has no background, and its colours show on both white and black.

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::figures::size_name;
use crate::lab::Path;
use crate::programs::Metric;
use crate::sweep::{self, Curve, METRICS, SIZES, Series};

const SIZE: (u32, u32) = (900, 400);
const LEGEND_HEIGHT: u32 = 36;
const INK: RGBColor = RGBColor(0x76, 0x7e, 0x89);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn draw(curves: &[Curve], file: &std::path::Path) -> Result<()> {
    std::fs::write(file, svg(curves)?).with_context(|| format!("cannot write {file:?}"))
}

fn svg(curves: &[Curve]) -> Result<String> {
    let mut text = String::new();
    {
        let whole = SVGBackend::with_string(&mut text, SIZE).into_drawing_area();
        let (panels, legend) = whole.split_vertically(SIZE.1 - LEGEND_HEIGHT);
        for (panel, area) in panels.split_evenly((1, METRICS.len())).iter().enumerate() {
            draw_panel(area, panel, curves)?;
        }
        for (area, curve) in legend.margin(0, 0, 30, 0).split_evenly((1, curves.len())).iter().zip(curves) {
            draw_key(area, curve.series)?;
        }
        whole.present()?;
    }
    Ok(text)
}

/// Both of the latency's axes are logarithmic. They are drawn as plain axes of the exponents.
fn draw_panel(area: &Area, panel: usize, curves: &[Curve]) -> Result<()> {
    let is_latency = METRICS[panel] == Metric::Latency;
    let height = |figure: f64| if is_latency { figure.max(0.01).log10() } else { figure };
    let heights = || curves.iter().flat_map(|curve| curve.figures[panel]).map(height);
    let (least, most) = (heights().fold(0.0, f64::min).floor(), heights().fold(1.0, f64::max));
    let most = if is_latency { most.ceil() } else { most * 1.05 };
    let exponents = SIZES.map(|bytes| bytes.ilog2() as i32);
    let mut chart = ChartBuilder::on(area)
        .caption(sweep::title(METRICS[panel]), font(21))
        .margin(10)
        .margin_right(28)
        .x_label_area_size(44)
        .y_label_area_size(44)
        .build_cartesian_2d(exponents[0]..exponents[SIZES.len() - 1], least..most)?;
    let size_label =
        |exponent: &i32| if exponent % 4 == 0 { size_name(1 << exponent) } else { String::new() };
    let figure_label = |height: &f64| {
        if is_latency { 10f32.powi(height.round() as i32) } else { *height as f32 }.to_string()
    };
    chart
        .configure_mesh()
        .x_desc("Message size")
        .x_label_formatter(&size_label)
        .y_label_formatter(&figure_label)
        .y_labels(if is_latency { (most - least) as usize + 1 } else { 8 })
        .light_line_style(TRANSPARENT)
        .bold_line_style(INK.mix(0.25))
        .axis_style(INK)
        .label_style(font(16))
        .draw()?;
    for Curve { series, figures } in curves {
        let points = exponents.into_iter().zip(figures[panel].map(height));
        if series.is_rival {
            chart.draw_series(DashedLineSeries::new(points, 6, 4, stroke(*series)))?;
        } else {
            chart.draw_series(LineSeries::new(points, stroke(*series).filled()).point_size(3))?;
        }
    }
    Ok(())
}

fn draw_key(area: &Area, series: Series) -> Result<()> {
    let middle = LEGEND_HEIGHT as i32 / 2;
    let pieces: &[_] = if series.is_rival { &[(0, 6), (10, 16), (20, 26)] } else { &[(0, 26)] };
    for &(from, to) in pieces {
        area.draw(&PathElement::new([(from, middle), (to, middle)], stroke(series)))?;
    }
    Ok(area.draw_text(series.label, &font(16).pos(Pos::new(HPos::Left, VPos::Center)), (32, middle))?)
}

/// A path has one colour, which nonic's line shares with its rival's dashes.
fn stroke(series: Series) -> ShapeStyle {
    let colour = match series.path {
        Path::Host => RGBColor(0x2f, 0x81, 0xf7),
        Path::ZeroCopy => RGBColor(0x1f, 0xa3, 0x7a),
        Path::Roce => RGBColor(0xdb, 0x6d, 0x28),
    };
    colour.stroke_width(2)
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_names_every_series_and_covers_every_figure() {
        let figures =
            [SIZES.map(|bytes| 0.3 + f64::from(bytes) / 5e3), SIZES.map(|bytes| f64::from(bytes) / 4e4)];
        let curves: Vec<_> = sweep::series().into_iter().map(|series| Curve { series, figures }).collect();
        let text = svg(&curves).unwrap();
        let labels = curves.iter().map(|curve| curve.series.label);
        for label in labels.chain(["Latency (µs)", "Bandwidth (GB/s)", "16 B", "1 MiB", "0.1", "1000", "25"])
        {
            assert!(text.lines().any(|line| line == label), "{label} is missing");
        }
        assert!(!text.contains("<rect"), "the page's own background must show");
    }
}
