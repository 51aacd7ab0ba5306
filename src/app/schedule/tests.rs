use super::*;

fn schedule(days: &[&str], from: &str, to: &str, zone: &str, min_scale: u32) -> Schedule {
    Schedule {
        days: days.iter().map(ToString::to_string).collect(),
        from: Some(from.into()),
        to: Some(to.into()),
        time_zone: zone.into(),
        min_scale,
    }
}

/// Follows the deadlines from `start`, and gives the next changes of the floor in UTC.
fn changes(schedules: &[Schedule], start: &str, count: usize) -> Vec<String> {
    let timetable = Timetable::new(schedules);
    let mut time = humantime::parse_rfc3339(start).unwrap();
    let (mut floor, mut lasts) = timetable.at(time).unwrap();
    let mut changes = Vec::new();
    while changes.len() < count {
        time += lasts;
        let before = std::mem::replace(&mut floor, timetable.at(time).unwrap().0);
        assert_eq!(timetable.at(time - Duration::from_nanos(1)).unwrap().0, before);
        lasts = timetable.at(time).unwrap().1;
        if floor != before {
            changes
                .push(format!("{} {floor}", Timestamp::try_from(time).unwrap().strftime("%a %R")));
        }
    }
    changes
}

#[test]
fn office_hours_skip_the_weekend_and_keep_their_time_when_the_clocks_change() {
    let office = [schedule(&["Mon-Fri"], "08:00", "18:00", "Europe/Berlin", 2)];
    let spring = ["Fri 07:00 2", "Fri 17:00 0", "Mon 06:00 2", "Mon 16:00 0"];
    assert_eq!(changes(&office, "2026-03-27T00:00:00.25Z", 4), spring);
    let autumn = ["Fri 06:00 2", "Fri 16:00 0", "Mon 07:00 2", "Mon 17:00 0"];
    assert_eq!(changes(&office, "2026-10-23T00:00:00Z", 4), autumn);
}

#[test]
fn a_night_belongs_to_the_day_on_which_it_begins_even_at_the_end_of_the_week() {
    let night = [schedule(&["sunday"], "22:00", "6:00", "UTC", 1)];
    let expected = ["Sun 22:00 1", "Mon 06:00 0", "Sun 22:00 1"];
    assert_eq!(changes(&night, "2026-01-03T00:00:00Z", 3), expected);
}

#[test]
fn a_night_is_an_hour_shorter_or_longer_when_the_clocks_change() {
    let night = [schedule(&["Sat"], "22:00", "06:00", "America/New_York", 1)];
    assert_eq!(changes(&night, "2026-03-07T00:00:00Z", 2), ["Sun 03:00 1", "Sun 10:00 0"]);
    assert_eq!(changes(&night, "2026-10-31T00:00:00Z", 2), ["Sun 02:00 1", "Sun 11:00 0"]);
}

#[test]
fn a_start_in_the_skipped_hour_comes_with_the_change_and_a_repeated_hour_counts_twice() {
    let early = [schedule(&["Sun"], "02:30", "04:00", "Europe/Berlin", 1)];
    assert_eq!(changes(&early, "2026-03-28T00:00:00Z", 2), ["Sun 01:00 1", "Sun 02:00 0"]);
    let twice = ["Sun 00:30 1", "Sun 01:00 0", "Sun 01:30 1", "Sun 03:00 0"];
    assert_eq!(changes(&early, "2026-10-24T00:00:00Z", 4), twice);
}

#[test]
fn the_highest_floor_counts_and_whole_days_join_up() {
    let weekend = Schedule { from: None, to: None, ..schedule(&["Sat-Mon"], "", "", "UTC", 1) };
    let peak = schedule(&["Sun"], "17:45", "19:45", "Asia/Kathmandu", 5);
    let expected = ["Sat 00:00 1", "Sun 12:00 5", "Sun 14:00 1", "Tue 00:00 0"];
    assert_eq!(changes(&[weekend, peak], "2026-01-01T00:00:00Z", 4), expected);
}

#[test]
fn a_distant_start_is_not_left_to_a_timer_that_a_suspended_machine_would_stop() {
    let timetable = Timetable::new(&[schedule(&["Mon"], "08:00", "09:00", "UTC", 1)]);
    let tuesday = humantime::parse_rfc3339("2026-01-06T08:00:00Z").unwrap();
    assert_eq!(timetable.at(tuesday), Some((0, Duration::from_secs(60))));
    assert_eq!(Timetable::default().at(tuesday), None);
}

#[test]
fn only_times_of_day_are_read() {
    assert_eq!(time_of_day("24:00"), Some(DAY));
    assert_eq!(time_of_day("0:01:02"), Some(62));
    for wrong in ["8", "8am", "24:01", "08:60", "08:0", "+8:00", "08:00:", "1:02:03:04", ""] {
        assert_eq!(time_of_day(wrong), None, "{wrong}");
    }
}
