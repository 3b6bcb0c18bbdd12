//! What an eventfan sink is written against: events, verdicts, templates and conditions.
