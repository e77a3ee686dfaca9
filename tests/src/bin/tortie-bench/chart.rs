//! The chart of `docs/performance.md`: a row for each contender, and a column of bars for each kind of work.

use crate::field::Figures;

/// A title, a figure, and the decimals to show.
const COLUMNS: [(&str, &str, usize); 2] =
    [("One ADD, median ms", "add/p50Ms", 1), ("110 ADDs at once, ms", "add/burstMs", 0)];
/// A contender, its label, and whether it is ours.
const ROWS: [(&str, &str, bool); 6] = [
    ("floor", "The floor", false),
    ("agent", "Tortie, through the agent", true),
    ("direct", "Tortie, direct", true),
    ("ptp", "ptp + host-local", false),
    ("bridge", "bridge + host-local", false),
    ("calico", "Calico", false),
];
const LABEL_WIDTH: usize = 190;
const COLUMN_WIDTH: usize = 340;
const LONGEST_BAR: f64 = 280.0;
const ROW_HEIGHT: usize = 22;

/// SVG, with one linear scale for each column.
pub fn draw(stores: &[(&str, Figures)]) -> String {
    let text = |x: usize, y: usize, weight: &str, words: &str| {
        format!(r#"<text x="{x}" y="{y}" font-weight="{weight}">{words}</text>"#)
    };
    let left = |column: usize| LABEL_WIDTH + column * COLUMN_WIDTH;
    let most = COLUMNS.map(|(_, figure, _)| {
        stores.iter().flat_map(|(_, figures)| ROWS.map(|(name, ..)| figures.of(name, figure))).fold(0.0, f64::max)
    });
    let mut y = ROW_HEIGHT;
    let mut shapes: Vec<String> = COLUMNS.iter().enumerate().map(|(at, it)| text(left(at), y, "bold", it.0)).collect();
    for (store, figures) in stores {
        y += ROW_HEIGHT;
        shapes.push(text(10, y, "bold", store));
        for (name, label, is_ours) in ROWS.into_iter().filter(|(name, ..)| figures.has(name)) {
            y += ROW_HEIGHT;
            shapes.push(text(10, y, "normal", label));
            for (column, (_, figure, decimals)) in COLUMNS.into_iter().enumerate() {
                let (value, x, fill) =
                    (figures.of(name, figure), left(column), if is_ours { "#d9730d" } else { "#8c959f" });
                let width = (value / most[column] * LONGEST_BAR).ceil() as usize;
                shapes.push(format!(r#"<rect x="{x}" y="{}" width="{width}" height="16" fill="{fill}"/>"#, y - 13));
                shapes.push(text(x + width + 5, y, "normal", &format!("{value:.decimals$}")));
            }
        }
    }
    let size = format!(r#"width="{}" height="{}""#, left(COLUMNS.len()), y + ROW_HEIGHT / 2);
    let open = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">"#);
    format!("{open}\n<rect {size} fill=\"white\"/>\n{}\n</svg>\n", shapes.join("\n"))
}
