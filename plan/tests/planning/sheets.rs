use tidegate_plan::WEEK;
use tidegate_plan::sheet::{self, Decimal, Options};

use crate::{START, USUAL, read, table, time};

fn demand(hour: usize) -> String {
    format!("{}.25", 1000 + hour)
}

fn with_times(format: &str) -> String {
    table("time,eu", 2, |hour| {
        format!("{},{}", time(hour).format(format), demand(hour))
    })
}

fn plain() -> String {
    with_times("%F %R")
}

#[track_caller]
fn assert_same(text: &str) {
    let top: Vec<_> = text.lines().take(4).collect();
    let history = read(text).unwrap_or_else(|error| panic!("{error}: {top:?}"));
    assert_eq!(history.end, START + 3600 * 2 * WEEK as i64, "{top:?}");
    let expected: Vec<_> = (0..2 * WEEK).map(|hour| 1000.25 + hour as f64).collect();
    assert_eq!(history.regions.len(), 1);
    assert_eq!(history.regions[0].name, "eu");
    assert_eq!(history.regions[0].demand, expected, "{top:?}");
}

#[test]
fn every_usual_spelling_of_a_time_is_the_same_time() {
    for format in [
        "%+",
        "%FT%T.000Z",
        "%F %T+00",
        "%F %T UTC",
        "%Y/%m/%d %R",
        "%d/%m/%Y %R",
        "%d.%m.%y %R",
        "%-m/%-d/%Y %-I:%M %p",
        "%-m/%-d/%y %-H:%M",
        "%d-%b-%Y %R",
        "\"%B %-d, %Y %R\"",
        "%s",
        "%s000",
    ] {
        assert_same(&with_times(format));
    }
    assert_same(&table("time,eu", 2, |hour| {
        format!("{}+02:00,{}", time(hour + 2).format("%FT%T"), demand(hour))
    }));
    assert_same(&table("Time,eu", 2, |hour| {
        format!("{:.5},{}", 46_083.0 + hour as f64 / 24.0, demand(hour))
    }));
    assert_same(&with_times("%F,%R").replace("time,", "date,time,"));
}

#[test]
fn a_spreadsheets_dressing_changes_nothing() {
    let european = plain().replace(',', ";").replace('.', ",");
    for text in [
        format!("\u{feff}{}", plain().replace('\n', "\r\n")),
        format!(
            "Demand,\nExported,2026-04-01 09:00\n,\n{}\n,\nTotal,392280\n",
            plain()
        ),
        format!("sep=;\n{european}"),
        european.replace(";1", ";1."),
        european.replace(";1", ";1\u{202f}"),
        plain().replace(",1", ",\"1,").replace(".25", ".25\""),
        plain().replace(',', "\t"),
        plain().replace("time,eu\n", "time,eu\n(UTC),req/s\n"),
        plain().replace('\n', ",checked\n"),
        plain().replace(',', " , ").replace('\n', ",,\n"),
        table("eu,Zeit", 2, |hour| {
            format!("{},{}", demand(hour), time(hour))
        }),
        table("time,Region,load", 2, |hour| {
            let hour = 2 * WEEK - 1 - hour;
            format!("{},eu,{}", time(hour), demand(hour))
        }),
    ] {
        assert_same(&text);
    }
    let utf16 = format!("\u{feff}{}", plain());
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        sheet::read(&utf16, &USUAL).unwrap(),
        read(&plain()).unwrap()
    );
}

#[test]
fn a_number_that_reads_two_ways_needs_the_option() {
    let text = table("time;eu", 2, |hour| format!("{};1,250", time(hour)));
    let error = read(&text).unwrap_err().to_string();
    assert!(
        error.contains("line 2: \"1,250\"") && error.contains("--decimal"),
        "{error}"
    );
    for (decimal, expected) in [(Decimal::Comma, 1.25), (Decimal::Point, 1250.0)] {
        let options = Options {
            decimal: Some(decimal),
            ..USUAL
        };
        let history = sheet::read(text.as_bytes(), &options).unwrap();
        assert_eq!(history.regions[0].demand[0], expected);
    }
}

#[test]
fn an_hour_counts_at_its_peak_and_a_gap_is_filled_from_the_week_before() {
    let text = plain().replace("1200.25", "#N/A") + "2026-03-02 00:30,7000\n2026-03-02 00:45,3\n";
    let history = read(&text).unwrap();
    let series = &history.regions[0];
    assert_eq!(series.demand[0], 7000.0);
    assert_eq!((series.demand[200], series.observed[200]), (1032.25, false));
    assert!(history.notes[0].contains("1 of 336 hours"));
}

#[test]
fn what_cannot_be_read_is_refused_with_its_place_and_cause() {
    let row = |cells: &'static str| move |hour| format!("{},{cells}", time(hour));
    for (text, cause) in [
        (String::new(), "no header"),
        (plain().replace("time,eu\n", ""), "no header"),
        (plain().replace("1100.25", "lots"), "line 102: \"lots\""),
        (plain().replace("1100.25", "-1"), "line 102: a demand of -1"),
        (plain().replace("1100.25", "inf"), "line 102"),
        (
            plain().replace("1100.25", "1100,25"),
            "line 102 has more cells",
        ),
        (
            plain().replace("03-06 04:00", "03-36 04:00"),
            "line 102: \"2026-03-36",
        ),
        (
            plain().replace("2026-03-06 04", "2062-03-06 04"),
            "covers 1 hours",
        ),
        (plain().replace(",eu", ",\u{1b}[2J"), "not a region's name"),
        (with_times("%F"), "give the time of day"),
        (table("time,eu", 1, row("1")), "two weeks"),
        (table("time,eu,eu", 2, row("1,1")), "two columns"),
        (table("time,eu,us,Total", 2, row("1,1,2")), "a total"),
        (table("time,region,a,b", 2, row("eu,1,2")), "--column"),
        (
            table("time,eu", 2, |hour| format!("{},1", time(2 * hour))),
            "every hour",
        ),
        (
            table("time,region,a", 4, |hour| {
                format!("{},r{},1", time(hour), hour / 336)
            }),
            "r0 ends",
        ),
        (
            table("time,region,a", 2, |hour| {
                format!("{},r{hour},1", time(hour))
            }),
            "32 regions",
        ),
    ] {
        let error = read(&text).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}
