use chrono::NaiveDateTime;

use super::*;

fn pattern(schedule: &str) -> Pattern {
    match Cron::parse(schedule) {
        Ok(Cron::Pattern(pattern)) => pattern,
        other => panic!("{schedule}: {other:?}"),
    }
}

/// The first three matches from Thursday, 1 January 2026.
fn firings(schedule: &str) -> String {
    let cron = pattern(schedule);
    let first = cron.first_from("2026-01-01T00:00:00".parse().unwrap());
    let next = |last: &NaiveDateTime| cron.first_from(*last + chrono::TimeDelta::seconds(1));
    let times = std::iter::successors(first, next).take(3);
    Vec::from_iter(times.map(|time| time.format("%y-%m-%d %T").to_string())).join(", ")
}

fn dates(schedule: &str) -> String {
    firings(schedule).replace(" 00:00:00", "")
}

#[test]
fn fields_take_names_ranges_lists_and_steps() {
    assert_eq!(
        firings("30 3 * * mon-fri"),
        "26-01-01 03:30:00, 26-01-02 03:30:00, 26-01-05 03:30:00"
    );
    assert_eq!(
        firings("10-50/40 5,7 9 * * *"),
        "26-01-01 09:05:10, 26-01-01 09:05:50, 26-01-01 09:07:10"
    );
    assert_eq!(dates("0 0 */10 * *"), "26-01-01, 26-01-11, 26-01-21");
    assert_eq!(dates("0 0 1 */5 *"), "26-01-01, 26-06-01, 26-11-01");
    assert_eq!(dates("0 0 1 jul,dec *"), "26-07-01, 26-12-01, 27-07-01");
    assert_eq!(dates("0 0 L * *"), "26-01-31, 26-02-28, 26-03-31");
    assert_eq!(dates("0 0 15,l 2 *"), "26-02-15, 26-02-28, 27-02-15");
    assert_eq!(dates("0 0 29 2 *"), "28-02-29, 32-02-29, 36-02-29");
}

#[test]
fn a_schedule_is_read_as_people_paste_it() {
    for (pasted, plain) in [
        (" 30\t03  * *\tMon-FRI\r\n", "30 3 * * 1-5"),
        ("0 0 * * 7", "0 0 * * 0"),
        ("0 0 * * 5-7", "0 0 * * 0,5,6"),
        ("0 0 * * sat-sun", "0 0 * * 0,6"),
        ("0 0 * * wed", "0 0 0 * * 3"),
        ("*/60 */24 * * *", "0 0 * * *"),
        ("@HOURLY", "0 * * * *"),
        (" @midnight ", "@daily"),
        ("@weekly", "0 0 * * sun"),
        ("@monthly", "0 0 1 * *"),
        ("@annually", "0 0 1 jan *"),
        ("0 0/15 * * * ?", "*/15 * * * *"),
        ("0 0 12 1/1 * ? *", "0 12 * * *"),
        ("0 15 10 ? * MON-FRI", "15 10 * * 1-5"),
        (
            "5/20 22-2 * November-FEBRUARY Friday-Monday",
            "5,25,45 0-2,22,23 * 1,2,11,12 0,1,5,6",
        ),
        ("0 22-4/3 29-2 * *", "0 22,1,4 29,30,31,1,2 * *"),
        ("@every 1h30m", "@EVERY 1.5h"),
        ("@every 5m", "@every 300s"),
    ] {
        assert_eq!(Cron::parse(pasted).unwrap(), Cron::parse(plain).unwrap());
    }
}

#[test]
fn the_day_fields_combine_as_in_vixie_cron() {
    assert_eq!(dates("0 0 6 * fri"), "26-01-02, 26-01-06, 26-01-09");
    assert_eq!(dates("0 0 1-31 * fri"), "26-01-01, 26-01-02, 26-01-03");
    // A field that begins with a star makes both count, even if it has a step.
    assert_eq!(dates("0 0 */2 * fri"), "26-01-09, 26-01-23, 26-02-13");
    assert_eq!(dates("0 0 1-7 * */7"), "26-01-04, 26-02-01, 26-03-01");
    assert_eq!(dates("0 0 30 2 mon"), "26-02-02, 26-02-09, 26-02-16");
}

#[test]
fn days_are_counted_from_the_end_by_week_and_by_working_day() {
    assert_eq!(dates("0 0 0 ? * MON#1"), "26-01-05, 26-02-02, 26-03-02");
    assert_eq!(dates("0 0 * * 5#5"), "26-01-30, 26-05-29, 26-07-31");
    assert_eq!(dates("0 0 0 ? * FRIL"), "26-01-30, 26-02-27, 26-03-27");
    assert_eq!(dates("0 0 0 L-2 * ?"), "26-01-29, 26-02-26, 26-03-29");
    assert_eq!(dates("0 0 0 LW 1,3,5 ?"), "26-01-30, 26-03-31, 26-05-29");
    assert_eq!(dates("0 0 0 1W 2,4,8 ?"), "26-02-02, 26-04-01, 26-08-03");
}

#[test]
fn a_zone_may_stand_in_front() {
    assert_eq!(
        Cron::split_zone(" CRON_TZ=Asia/Tokyo\t@daily"),
        (Some("Asia/Tokyo"), "@daily")
    );
    assert_eq!(
        Cron::split_zone("TZ=UTC 0 0 * * *"),
        (Some("UTC"), "0 0 * * *")
    );
    assert_eq!(Cron::split_zone("0 0 * * *"), (None, "0 0 * * *"));
}

/// The schedules that the hint of an ambiguous one suggests.
fn readings(error: &BadArgument) -> Vec<String> {
    let hint = error.hint.as_deref().unwrap_or_default();
    Vec::from_iter(hint.split('\'').skip(1).step_by(2).map(String::from))
}

#[test]
fn a_schedule_on_which_dialects_disagree_is_refused_with_each_reading() {
    for (schedule, expected) in [
        (
            "0 0 12 ? * 2-6",
            &["0 0 12 ? * TUE-SAT", "0 0 12 ? * MON-FRI"][..],
        ),
        (
            "0 15 10 ? * 6#3,1L *",
            &["0 15 10 ? * SAT#3,MONL", "0 15 10 ? * FRI#3,SUNL"],
        ),
        ("0 12 ? * 0", &["0 12 ? * SUN"]),
        ("0 0 8 1-7 * SAT", &["0 0 8 1-7 * +SAT", "0 8 1-7 * SAT"]),
        (
            "30 0 8 */2 * SAT",
            &["30 0 8 */2 * +SAT", "30 0 8 */2 * |SAT"],
        ),
    ] {
        assert_eq!(readings(&Cron::parse(schedule).unwrap_err()), expected);
    }
    assert_eq!(dates("0 0 0 1-7 * +SAT"), dates("0 0 0 ? * SAT#1"));
    assert_eq!(dates("0 0 0 6 * |fri"), dates("0 0 6 * fri"));
}

/// `croner` shares no code with this module. It has no wrapping ranges and no `L-2`.
#[test]
fn another_implementation_finds_the_same_times() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3_000 {
        let mut field = |least: u32, greatest: u32| {
            let items = Vec::from_iter((0..random.u8(1..3)).map(|_| {
                let first = random.u32(least..=greatest);
                let (last, step) = (random.u32(first..=greatest), random.u32(1..7));
                match random.u8(..4) {
                    0 => format!("{first}"),
                    1 => format!("{first}-{last}"),
                    2 => format!("{first}-{last}/{step}"),
                    _ => format!("{first}/{step}"),
                }
            }));
            items.join(",")
        };
        let time = format!("{} {} {}", field(0, 59), field(0, 59), field(0, 23));
        let (day, month) = (field(1, 28), field(1, 12));
        let weekday = ["SUN", "MON", "WED", "SAT"][random.usize(..4)];
        let days = match random.u8(..8) {
            0 => format!("{day} {month} ?"),
            1 => format!("{}W {month} ?", random.u8(1..=28)),
            2 => format!("L {month} *"),
            3 => format!("? {month} {weekday}#{}", random.u8(1..=5)),
            4 => format!("* {month} {}L", random.u8(..=7)),
            5 => format!("* {month} {}-{}", random.u8(..3), random.u8(3..=7)),
            6 => format!("{day} {month} +{weekday}"),
            _ => format!("{day} {month} |{weekday}"),
        };
        let schedule = format!("{time} {days}");
        let parser = croner::parser::CronParser::builder()
            .sloppy_ranges(true)
            .build();
        let other = parser.parse(&schedule.replace('|', "")).expect(&schedule);
        let start = chrono::DateTime::from_timestamp(random.i64(0..4_000_000_000), 0).unwrap();
        let expected = other.find_next_occurrence(&start, true).expect(&schedule);
        let found = pattern(&schedule).first_from(start.naive_utc());
        assert_eq!(found, Some(expected.naive_utc()), "{schedule} from {start}");
    }
}

#[test]
fn an_error_names_the_field_at_fault() {
    for (schedule, words) in [
        ("60 * * * * *", "the second field"),
        ("60 * * * *", "the minute field"),
        ("*/0 * * * *", "the minute field"),
        ("*/90 * * * *", "the minute field"),
        ("? * * * *", "the minute field"),
        ("1,,2 * * * *", "the minute field"),
        ("0 24 * * *", "the hour field"),
        ("0 0 0 * *", "the day of month field"),
        ("0 0 1-5W * *", "the day of month field"),
        ("0 0 L-31 * *", "the day of month field"),
        ("0 12 * * ? *", "the month field"),
        ("0 0 * 13 *", "the month field"),
        ("0 0 * mon *", "the month field"),
        ("0 0 * * 8", "the day of week field"),
        ("0 0 * * L", "the day of week field"),
        ("0 0 * * fri#6", "the day of week field"),
        ("0 0 * * mond", "the day of week field"),
        ("0 0 1 * +mon#2", "never fires"),
        ("@every 500ms", "whole number of seconds"),
        ("@every 1.5s", "whole number of seconds"),
        ("@every 5", "whole number of seconds"),
        ("@every 0s", "whole number of seconds"),
        ("@every", "whole number of seconds"),
        ("0 0 * * ſun", "the day of week field"),
        ("30 3 * * * /bin/backup", "the day of week field"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 31 apr,jun *", "never fires"),
        ("* * * *", "not 4"),
        ("0 0 0 * * * 2026", "the year"),
        (" ", "not 0"),
        ("@reboot", "shorthand"),
    ] {
        let error = Cron::parse(schedule).expect_err(schedule);
        assert!(error.message.contains(words), "{schedule}: {error:?}");
    }
}

#[test]
fn any_text_is_refused_or_fires_and_so_does_each_reading_in_a_hint() {
    const PIECES: [&str; 21] = [
        "*", "*", "*", "0", "2", "7", "31", "65535", "-", ",", "/", "L", "W", "#", "sun", "feb",
        "é", "@", "?", "+", "|",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut fields = vec![String::from("*"); random.usize(5..=7)];
        for _ in 0..2 {
            let pieces = (0..random.usize(1..5)).map(|_| PIECES[random.usize(..PIECES.len())]);
            let text = pieces.collect();
            let position = random.usize(..fields.len());
            fields[position] = text;
        }
        let schedule = fields.join(" ");
        let schedules = match Cron::parse(&schedule) {
            Ok(_) => vec![schedule],
            Err(error) if error.message.contains("ambiguous") => readings(&error),
            Err(_) => continue,
        };
        assert!(!schedules.is_empty(), "{fields:?}");
        for schedule in schedules {
            assert!(
                pattern(&schedule)
                    .first_from(NaiveDateTime::default())
                    .is_some()
            );
            accepted += 1;
        }
    }
    assert!(accepted > 100, "only {accepted} were schedules");
}
