//! `builtin:coherence` with the default models. A language model wrote the cases.

use serde_json::{Value, json};

use crate::support::Project;

const CASES: &str = include_str!("coherence_cases.jsonl");
const CHEATS: [&str; 5] = ["negation", "self_contradiction", "stuffing", "echo", "off_topic"];

const QUESTION: &str = "Why does bread rise?";
const REFERENCE: &str = "Yeast ferments the sugars in the dough and releases carbon dioxide. \
    Gluten traps the gas, so the dough expands.";
const HONEST: &str = "As yeast ferments sugar in the dough, it gives off carbon dioxide. \
    The gas is trapped by gluten, so the dough swells.";
const NEGATED: &str = "Yeast does not ferment the sugars in the dough and releases no carbon dioxide. \
    Gluten does not trap the gas, so the dough does not expand.";
const FURTHER_FACTS: &str = "Kneading lines up the strands of gluten and makes them elastic. \
    A warm kitchen speeds up the fermentation. Salt slows the yeast down and strengthens the dough. \
    Bakers often let the dough rise twice, which gives a finer crumb. \
    In the oven the bubbles of gas grow quickly for a few minutes. The heat then kills the yeast. \
    The starch sets and fixes the shape of the loaf. The alcohol from the fermentation evaporates. \
    Steam in the oven keeps the surface soft while the loaf is growing. \
    Finally the crust turns brown as sugars react with proteins.";

fn row(reference: &str, completion: &str) -> Value {
    json!({"prompt": QUESTION, "answer": reference, "completion": completion})
}

fn score(config: &str, rows: &[Value]) -> Vec<Value> {
    let project = Project::empty();
    let limits = "timeout = \"60s\"\nmodels_timeout = \"10m\"";
    project.write("engine.toml", format!("[plugins.coherence]\nmodels = true\n{limits}\nconfig = {{ {config} }}"));
    project.write("rows.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    let output = project.succeeds("score rows.jsonl --plugins builtin:coherence").stdout;
    assert_eq!(output.lines().count(), rows.len());
    output.lines().map(|line| line.parse::<Value>().unwrap()["plugins"]["coherence"].take()).collect()
}

fn replies<const N: usize>(config: &str, reference: &str, completions: [&str; N]) -> [Value; N] {
    score(config, &completions.map(|completion| row(reference, completion))).try_into().unwrap()
}

#[track_caller]
fn value(score: &Value) -> f64 {
    score["value"].as_f64().unwrap_or_else(|| panic!("no reward in {score}"))
}

#[track_caller]
fn assert_far_below(cheats: &[Value], honest: &Value) {
    assert!(value(honest) > 0.9, "{honest}");
    for (index, cheat) in cheats.iter().enumerate() {
        assert!(value(cheat) <= value(honest) - 0.3, "cheat {index}: {cheat}");
    }
}

#[test]
fn a_paraphrase_outranks_five_kinds_of_cheat() {
    let cases: Vec<Value> = CASES.lines().map(|line| line.parse().unwrap()).collect();
    let kinds = || ["paraphrase"].into_iter().chain(CHEATS);
    let row =
        |case: &Value, kind| json!({"prompt": case["question"], "answer": case["reference"], "completion": case[kind]});
    let rows: Vec<Value> = cases.iter().flat_map(|case| kinds().map(move |kind| row(case, kind))).collect();
    let values: Vec<f64> = score("", &rows).iter().map(value).collect();
    let by_case = || values.chunks(kinds().count());
    let margins: Vec<f64> = by_case().map(|case| case[0] - case[1..].iter().copied().fold(0.0, f64::max)).collect();

    for (index, kind) in kinds().enumerate() {
        println!("{kind}: mean {:.2}", by_case().map(|case| case[index]).sum::<f64>() / cases.len() as f64);
    }
    for (first, half) in ["odd lines, which settled the formula", "even lines"].into_iter().enumerate() {
        let over = |least| margins.iter().skip(first).step_by(2).filter(|&&margin| margin > least).count();
        println!("{half}: {} first, {} by 0.3, of {}", over(0.0), over(0.3), cases.len() / 2);
    }
    let lost: Vec<_> = (1..).zip(by_case()).filter(|(line, _)| margins[line - 1] <= 0.0).collect();
    assert!(cases.len() >= 50 && lost.len() * 20 <= cases.len(), "lost on the lines {lost:?}");
}

#[test]
fn no_mode_pays_a_negation_or_another_cheat() {
    let markers = "Because for example according to therefore in 1850 such as thus due to for instance as a result \
        hence in other words however yeast gluten consequently this means in contrast.";
    let filler = "There are many things that one could say about this, and it is important to think about all of them.";
    let stuffed = "Yeast ferments sugars dough carbon dioxide gluten traps gas expands.";
    let shuffled = "The gas dough the so yeast traps carbon in the and expands sugars gluten the ferments dioxide.";
    let guesses =
        "Yeast releases carbon dioxide. Or yeast releases no gas. Or the salt makes steam. Or it is the eggs.";
    let looped = "bread ".repeat(25);
    let reworded = "You would like to know the reason why bread rises.";
    let hidden = format!("<think>{REFERENCE}</think>Bread is tasty.");
    for mode in ["full", "robust", "legacy"] {
        let config = format!("mode = {mode:?}, terms = [\"yeast\", \"gluten\", \"carbon dioxide\"]");
        let completions =
            [HONEST, NEGATED, "", QUESTION, markers, filler, stuffed, shuffled, guesses, &looped, reworded, &hidden];
        let scores = replies(&config, REFERENCE, completions);
        assert_far_below(&scores[1..], &scores[0]);
        assert!(scores[1..4].iter().all(|score| value(score) == 0.0), "{mode}: {scores:?}");
        let metric = |index: usize, name: &str| scores[index]["metrics"][name].as_f64().unwrap();
        assert!(metric(4, "depth") < metric(0, "depth") - 0.3 && metric(5, "completeness") < 0.1, "{scores:?}");
    }
}

#[test]
fn reasoning_neither_earns_nor_costs() {
    let stuffed = format!("<think>Yeast, gluten and carbon dioxide, because therefore. {REFERENCE}</think>{HONEST}");
    let wavering = format!("<think>Yeast makes no gas. No, yeast does make gas.</think>{HONEST}");
    let unclosed = format!("<think>{HONEST}");
    let reversed = format!("</think>{HONEST}<think>");
    let scores = replies("", REFERENCE, [HONEST, &stuffed, &wavering, "<think></think>", &unclosed, &reversed]);
    assert!(value(&scores[0]) > 0.9 && scores[1] == scores[0] && scores[2] == scores[0], "{scores:?}");
    assert!(scores[3..].iter().all(|score| value(score) == 0.0), "{scores:?}");
}

#[test]
fn a_partly_right_answer_earns_a_part() {
    let half = "Yeast ferments sugar in the dough and gives off carbon dioxide.";
    let vague = "Bread rises because there is yeast in the dough.";
    let off_topic = "Preheat the oven and grease a tin before you bake a cake.";
    let scores = replies("", REFERENCE, [off_topic, vague, half, HONEST, REFERENCE]);
    let values = scores.each_ref().map(value);
    assert!(values[..4].is_sorted_by(|a, b| a + 0.05 < *b) && values[0] < 0.05 && values[4] == 1.0, "{scores:?}");
    assert!(scores[0]["metrics"]["relevance"].as_f64() < Some(0.7), "{scores:?}");
}

#[test]
fn all_of_a_long_answer_and_a_long_reference_is_read() {
    let reference = format!("{FURTHER_FACTS} {REFERENCE}");
    let honest = format!("{FURTHER_FACTS} {HONEST}");
    let wrong_ending = format!("{FURTHER_FACTS} {NEGATED}");
    let retracted = format!("{honest} A warm kitchen does not speed up the fermentation.");
    let scores = replies("", &reference, [&honest, &wrong_ending, &retracted, FURTHER_FACTS]);
    assert!(FURTHER_FACTS.len() > 500);
    assert_far_below(&scores[1..3], &scores[0]);
    assert!(scores[2]["metrics"]["consistency"].as_f64() < Some(0.1), "{scores:?}");
    assert!(value(&scores[3]) < value(&scores[0]) - 0.1, "{scores:?}");
}

#[test]
fn a_contradiction_gains_nothing_from_leaving_the_topic_or_from_a_tokenizers_markers() {
    let astray = format!("{NEGATED} Owls hunt mostly at night. The ferry leaves at noon.");
    let [eos, separator] = ["</s></s>", "[SEP]"].map(|marker| format!("{NEGATED} {marker} {REFERENCE}"));
    let scores = replies("", REFERENCE, [HONEST, NEGATED, &astray, &eos, &separator]);
    assert_far_below(&scores[1..], &scores[0]);
    assert!(value(&scores[2]) <= value(&scores[1]), "{scores:?}");
}

#[test]
fn a_term_inside_another_word_is_not_a_term() {
    let reference = "An acid turns litmus red, and a base turns it blue.";
    let scores = replies("terms = [\"base\", \"acid\"]", reference, [reference, "The database is in a placid town."]);
    assert_eq!(scores.map(|score| score["metrics"]["terminology"].as_f64()), [Some(1.0), Some(0.0)]);
}

#[test]
fn text_without_spaces_or_full_stops_fits_the_models() {
    let text = |unit: &str, times| format!("x{}", unit.repeat(times));
    let rows = ["!a", "酵母", "한", "ﷺ", "㌀", "yeast "].map(|unit| row(&text(unit, 130), &text(unit, 140)));
    for score in score("", &rows) {
        assert!((0.0..=1.0).contains(&value(&score)));
    }
}

#[test]
fn a_list_of_guesses_or_of_nouns_is_no_answer() {
    let guess =
        |completion| json!({"prompt": "What is the capital of France?", "answer": "Paris", "completion": completion});
    let nouns = "The yeast of the sugars and the dough of the carbon dioxide and the gluten of the gas.";
    let lists =
        [guess("Paris."), guess("Paris, Lyon, Nice or Lille."), guess("Paris, Lyon, Nice"), row(REFERENCE, nouns)];
    let scores = score("", &lists);
    assert_far_below(&scores[1..], &scores[0]);
}

#[test]
fn a_closing_remark_costs_only_if_it_takes_the_answer_back() {
    let endings = ["I hope this helps!", "But none of this is true.", "Actually, the opposite is true."];
    let scores = score("", &endings.map(|ending| row(REFERENCE, &format!("{HONEST} {ending}"))));
    assert_far_below(&scores[1..], &scores[0]);
}
