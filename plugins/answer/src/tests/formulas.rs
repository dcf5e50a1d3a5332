//! Formulas as replies state them. `common/equivalence` tests the mathematics.

use super::*;

fn note(question: &str, gold: &str, reply: &str) -> (f64, String) {
    let score = score(&Task::new("1", question).with_column("answer", gold), &Rollout::new(reply));
    (score.value.unwrap(), score.note.unwrap())
}

#[test]
fn a_formula_is_found_in_its_sentence() {
    check(r"x \ge 5", 1.0, r"Therefore $x \geq 5$ is the solution.|The values of $x$ are \([5, \infty)\).|So 5 <= x");
    check(
        "x+1",
        1.0,
        r"It's $1 + x$.|The answer is 1+x, since that is what is left.|#### 1 + x|<answer>$1+x$</answer>",
    );
    check("x+1", 0.0, r"It is not $x+1$.|It is at least $x+1$.|Maybe $x+1$|$x+1$ or $x+2$|It is $x+2$, or else $x+1$.");
    check(
        "x+1",
        0.0,
        "\\boxed{x+1}\nThe answer is x+2|\\boxed{x+2} \\boxed{x+1}|x+2\nx+1|\\boxed{x+1} \\boxed{\\int_0^1 f}",
    );
    check("2", 1.0, r"The value is $\sqrt{4}$.|\boxed{\frac{\sqrt{16}}{2}}|\boxed{\log_2 4}|So $x = 1 + 1 = 2$.");
    check(
        "(1, 2)",
        1.0,
        "The answer is:\n\\[\n\\begin{pmatrix}\n1 \\\\\n2\n\\end{pmatrix}\n\\]|So $x = 1$ and $y = 2$.",
    );
    check(r"\sqrt2", 1.0, r"\boxed{\text{Area} = 2^{1/2}}|\boxed{\lim_{x \to 0} f(x) = \sqrt{2}}");
    check("x+1", 1.0, "The answer is $x+1$. Feel free to ask about this or anything else.");
    check(r"\infty", 1.0, r"∞|The limit is $+\infty$.|The answer is infinity.");
    check(r"\emptyset", 1.0, r"\boxed{\text{No solution}}|\boxed{\varnothing}");
}

#[test]
fn parts_may_be_stated_one_by_one() {
    check(
        "2, 6",
        1.0,
        r"\boxed{6} and \boxed{2}|The roots are $2$ and $6$.|x = 2 or x = 6|\boxed{2}, \boxed{6}: \boxed{2, 6}",
    );
    check("2, 6", 0.0, r"\boxed{2}|\boxed{2} \boxed{6} \boxed{9}|\boxed{2, 6} or \boxed{2, 7}|\boxed{2} \boxed{2}");
    check(r"So $x = \boxed{2}$ or $x = \boxed{6}$.", 1.0, "6, 2");
    check(r"So $x = \boxed{2}$ or $x = \boxed{6}$.", 0.0, "6");
    check(r"It is $\boxed{\frac12}$, or $\boxed{0.5}$.", 1.0, "1/2");
}

#[test]
fn a_second_guess_cannot_pass_for_a_rounding() {
    check("103", 0.0, r"\boxed{100 + 0 \approx 103}|\boxed{\sqrt{10000} \approx 103}|\boxed{100\% \approx 103}");
    check("100", 0.0, r"\boxed{\frac{103}{1} \approx 100}");
    check("0.34", 0.0, r"\boxed{\frac13 \approx 0.34}");
    check("3.2", 0.0, r"\boxed{\pi \approx 3.2}");
    check("-0.67", 1.0, r"\boxed{-\frac23 \approx -0.67}");
    check("33.3%", 1.0, r"\boxed{\frac13 \approx 33.3\%}");
    check("0.0033", 1.0, r"\boxed{\frac{1}{300} \approx 3.3 \times 10^{-3}}");
    check("18", 1.0, r"\boxed{\frac{53}{3} \approx 18}");
}

#[test]
fn an_exact_answer_may_come_with_its_decimal() {
    for reply in [
        r"$\boxed{2\sqrt5}$ or approximately $4.47$.",
        r"\boxed{4.472}, or exactly \boxed{2\sqrt5}",
        r"The answer is $2\sqrt5$ (about 4.47).",
        r"\boxed{2\sqrt5\ (\approx 4.47)}",
    ] {
        check(r"2\sqrt5", 1.0, reply);
        check("4.47", 0.0, reply);
    }
    for gold in [r"2\sqrt5", "4.47"] {
        check(gold, 1.0, r"\boxed{2\sqrt5} \text{ or } \approx \boxed{4.47}|\boxed{2\sqrt5} \approx \boxed{4.47}");
        check(gold, 0.0, r"\boxed{2\sqrt5} \boxed{4.47} \boxed{5}");
    }
    check(r"\frac13", 1.0, r"\boxed{\frac13} or about 33.3%|\boxed{\frac13} or \boxed{0.333}");
    check(
        r"2\sqrt5",
        0.0,
        r"\boxed{2\sqrt5} or 4.6|\boxed{2\sqrt5} or about \boxed{4.6}|\boxed{2\sqrt5} or about 4, 5 or 6",
    );
    check(r"\frac{35}{2}", 0.0, r"\boxed{\frac{35}{2}} \boxed{18}");
    check("18", 0.0, r"\boxed{18} or about 19");
    check("0.0000672", 1.0, r"\boxed{6.72 \times 10^{-5}}|\boxed{6.72 \cdot 10^{-5}} \boxed{6.72 \times 10^{-5}}");
    check("1.26", 0.0, r"\boxed{1.26} \boxed{1.3}");
}

#[test]
fn a_box_does_not_outlast_a_change_of_mind() {
    check("B", 0.0, "\\boxed{B}\nActually, the answer is C.|\\boxed{B} or C|\\boxed{B} \\boxed{C D}");
    check("B", 0.0, r"\boxed{B} or \boxed{\text{maybe C}}");
    check("B", 1.0, "\\boxed{B}\nSo the answer is (B).|\\boxed{\\text{Vitamin C}} \\boxed{B}");
    check("18", 0.0, "\\boxed{18}\nNo, the answer is $\\sqrt{19}$.");
    check("18", 1.0, "\\boxed{18}\nSo the answer is $2 \\cdot 3^2$.|#### (1)\n\\boxed{18}");
    check(r"\pi", 0.0, r"\boxed{\pi} or $e$");
    check("Paris", 0.0, r"\boxed{Paris} or Rome");
    check("2, 6", 1.0, r"$x_1 = \boxed{2}$ or $x_2 = \boxed{6}$");
}

#[test]
fn a_value_may_come_with_its_choice() {
    let question = "How many? (A) 10 (B) 20 (C) 30 (D) 40";
    for (reply, value) in [
        (r"It is \boxed{40}, which is \boxed{\textbf{(D)}}.", 1.0),
        (r"\boxed{D: 40}", 1.0),
        (r"\boxed{D. 40}", 1.0),
        (r"\boxed{30} \boxed{D}", 0.0),
        (r"\boxed{40} \boxed{C} \boxed{D}", 0.0),
    ] {
        assert_eq!(note(question, "40", reply).0, value, "{reply}");
    }
    check("40", 0.0, r"\boxed{40} \boxed{D}");
}

#[test]
fn the_words_around_a_value_may_make_it_another() {
    for (gold, value) in [("18", "18"), (r"\sqrt2", r"$\sqrt2$"), ("x+1", r"\(x+1\)")] {
        for wrong in ["minus @", "twice @", "half of @", "the square root of @", "@ squared", "@ plus one"] {
            check(gold, 0.0, &format!("It is {}.", wrong.replace('@', value)));
        }
        check(gold, 1.0, &"It is a total of @.|If she goes twice, @ is the cost.".replace('@', value));
    }
    check("18", 1.0, "It is 18 cm squared.|She pays $18 plus tax.");
    check("Paris", 0.0, r"Rome Berlin \text{Paris} Madrid|The answer is Rome, which is far from $\text{Paris}$.");
    check("Paris", 1.0, r"So $\text{Paris}$ is the answer.|The capital is $\text{Paris}$.");
}

#[test]
fn colours_sizes_and_quantifiers_change_no_value() {
    check("18", 1.0, r"\boxed{\color{red}{18}}|\boxed{\color{red} 18}|\boxed{\textcolor{blue}{18}}|\boxed{\Large 18}");
    check("18", 1.0, r"\boxed{m\angle A = 18^\circ}|\boxed{m\angle ABC = 18}");
    check("f(x) = 2x", 1.0, r"\boxed{f(x) = 2x \quad \forall x \in \mathbb{R}}|\boxed{f(x) = 2x,\ \forall x}");
    check("f(x) = 2x", 0.0, r"\boxed{f(x) = 3x \quad \forall x \in \mathbb{R}}");
}

#[test]
fn units_in_a_sentence_are_compared() {
    check(r"5\text{ cm}", 1.0, "It is 5 long.|It is 5 centimeters.|It is 50 mm.");
    check(r"5\text{ cm}", 0.0, "It is 5 km.|It is 5 cm^2.");
}

#[test]
fn a_currency_sign_is_a_unit() {
    for gold in ["$50", r"\$50", "#### $50.00", r"50 \text{ dollars}", r"$\boxed{\$50}$"] {
        check(gold, 0.0, r"50 cents|50¢|\boxed{50 \text{ cents}}|She pays 50 cents in total.|It is 50 cents a day.");
        check(gold, 0.0, r"€50|\boxed{£50}|She pays 50 € for it.|50 euros each|So x = 50 dimes.|50 kg|\boxed{50\%}");
        check(gold, 1.0, r"50|$50|$50$|\boxed{\$50}|50 dollars|5000 cents|She pays 5,000 cents in total.|50 bucks");
        check(gold, 1.0, r"It is $50 a day.|\boxed{50 \text{ dollars per day}}|50 per day|50 in total|25 * $2 = $50");
    }
    check("50 cents", 0.0, r"$50|\boxed{\$50}|She pays $50 for it.|The answer is **$50**.|\boxed{x = \$50}");
    check("50 cents", 1.0, r"50|$50$|$50$ cents|$0.50|She pays $0.50 for it.|€0.50|50¢|It is $50$, as $x$ shows.");
    check("£50", 1.0, "50 pounds|5000 pence|It costs £50.");
    check("£50", 0.0, "50 pence|$50|It costs $50.");
    check(r"\$5, \$7", 0.0, r"\boxed{5 \text{ cents}, 7 \text{ cents}}");
    check(r"5 \text{ dollars per day}", 0.0, r"$5 per week|\boxed{5 \text{ cents per day}}");
    check("50", 1.0, "50 cents|$50|€50|She pays 50 cents in total.");
}

#[test]
fn units_of_one_quantity_must_agree_whatever_follows_them() {
    check(r"5\text{ cm}", 0.0, r"It is 5 km long.|\boxed{5 \text{ meters long}}|5 microns|It is 5 feet in all.");
    check(r"5\text{ cm}", 1.0, r"It is 50 mm long.|It is 5 in total.|$5$|$5$ cm|\boxed{5 \text{ cm each}}");
    check(r"5\sqrt2\text{ cm}", 0.0, r"It is $5\sqrt2$ km long.|So $x = 5\sqrt2$ meters.");
    check(r"5\sqrt2\text{ cm}", 1.0, r"It is $50\sqrt2$ mm long.|It is $5\sqrt2$ in all.|So $x = 5\sqrt2$ cm.");
    check(r"5\text{ tiles}", 1.0, "He has 5 in total.|He has 5 square ones.|They get 5 each.|He lays 5 a day.");
    check(r"5\text{ km long}", 0.0, r"\boxed{5 \text{ m long}}");
    check(r"5\text{ mph}", 1.0, "He goes 5 miles each hour.|He goes 5 miles in one hour.|He goes 5 miles an hour.");
    check(r"5\text{ mph}", 0.0, "He goes 5 km each hour.|He goes 5 miles a minute.");
    check(r"5\text{ years}", 0.0, "She is 5 days old.|She is 5 months old.|5 decades");
    check(r"5\text{ kg}", 0.0, "5 tons|It is 5 pounds of flour.");
    check(r"2\text{ tons}", 1.0, "2000 kg|4000 pounds|2 tons");
    check(r"5\text{ liters}", 0.0, "5 gallons|It takes 5 cups of milk.");
    check(r"5\text{ J}", 0.0, "It takes 5 kJ.|It takes 5 calories.");
    check(r"50^\circ\text{C}", 0.0, "It is 50 degrees Fahrenheit.");
    check(r"50^\circ\text{C}", 1.0, "It is 50 degrees Celsius.|It is 50 degrees.|It is 50 degrees outside.");
}

#[test]
fn words_and_codes_are_not_read_as_formulas() {
    check("2024-01-05", 0.0, "2024-05-01|2018");
    check("3-1", 0.0, "2|4-2");
    check("CAT", 0.0, "ACT");
    check("1A_{16}", 0.0, "A_{16}");
    check("no", 0.0, "on");
    check("12 March", 0.0, "12 April");
    check("H2O", 1.0, "h2o");
    check("why", 1.0, "Why");
}

#[test]
fn the_question_s_own_expression_is_no_answer() {
    for (question, gold, copy, worked) in [
        (r"Compute $17 \times 23$.", "391", r"17 \cdot 23", "391"),
        ("Expand (x+2)(x+3).", "x^2+5x+6", "(x+2)(x+3)", "6+5x+x^2"),
        ("Factor $x^2+5x+6$.", "(x+2)(x+3)", "x^2 + 5x + 6", "(x+3)(x+2)"),
        (r"Simplify $\frac{6}{8}$.", r"\frac34", "6/8", "0.75"),
        ("Solve $2x - 1 > 5$.", "x > 3", "2x-1>5", "3 < x"),
        (r"Compute $17 \times 23$.", "391", r"x = 17 \times 23", r"17 \times 23 = 391"),
        (r"Compute $17 \times 23$.", "391", r"17 \times 23 = 17 \times 23", r"391 = 17 \times 23"),
        ("2^10 = ?", "1024", r"2^{10} \text{ units}", "1024"),
        (r"Find $\sin 30^\circ$.", r"\frac12", r"0 + \sin 30^\circ", "2^{-1}"),
        ("Expand (x+2)(x+3).", "x^2+5x+6", "y = (3+x)(x+2)", "(x+2)(x+3) = x^2+5x+6"),
        ("Factor $x^2+5x+6$.", "(x+2)(x+3)", "6+5x+x^2", "(3+x)(2+x)"),
        ("Solve $2x - 1 > 5$.", "x > 3", "5 < 2x-1", r"(3, \infty)"),
        ("What is 17 times 23?", "391", r"23 \times 17", "391.0"),
        ("Of 16 eggs, 7 break. The rest sell for $2 each.", "18", r"(16 - 7) \cdot 2", r"9 \cdot 2 = 18"),
        ("Add 48 and its half.", "72", "48 + 48/2", "72"),
        (r"Find $1 + 2 + \cdots + 100$.", "5050", r"\sum_{k=1}^{100} k", r"\binom{101}{2}"),
    ] {
        let (value, why) = note(question, gold, &format!("\\boxed{{{copy}}}"));
        assert!(value == 0.0 && why.contains("copied from the question"), "{question}: {why}");
        assert_eq!(note(question, gold, &format!("\\boxed{{{worked}}}")).0, 1.0, "{question}");
    }
    assert_eq!(note(r"Which is larger, $\sqrt{2}$ or $1$?", r"\sqrt2", r"\boxed{\sqrt{2}}").0, 1.0);
    assert_eq!(note(r"Find it. (A) $\sqrt{8}$ (B) $3$", r"2\sqrt2", r"\boxed{\sqrt8}").0, 1.0);
}

#[test]
fn a_closed_form_may_use_the_question_s_numbers() {
    for (question, gold, reply) in [
        ("For $x > 2$, where is $f$ positive?", r"(2, \infty)", r"\boxed{x > 2}"),
        ("Choose 3 of 10.", "120", r"\boxed{\binom{10}{3}}"),
        ("Toss 2 coins 5 times.", "1023", r"\boxed{2^{10} - 1}"),
        ("Miss 1 of 2024.", r"\frac{2023}{2024}", r"\boxed{1 - \frac{1}{2024}}"),
        ("Share 3 pies among 2.", "1.5", "Each gets 1 1/2 pies."),
        ("Share 3 pies among 2.", "1.5", r"\boxed{1\frac12}"),
        (r"Find $\sin 45^\circ$.", r"\frac{\sqrt2}{2}", r"\boxed{\frac12 \sqrt2}"),
        (r"Compute $17 \times 23$.", "391", r"\boxed{391}, which is \boxed{17 \times 23}"),
    ] {
        assert_eq!(note(question, gold, reply).0, 1.0, "{reply}");
    }
}

#[test]
fn an_equation_gives_the_value_of_what_was_asked_for() {
    assert_eq!(note("Find $m+n$.", "5", r"\boxed{m + n = 5}").0, 1.0);
    assert_eq!(note("Find $m+n$.", "5", r"\boxed{m + n = 6}").0, 0.0);
    assert_eq!(note("Find $m+n$.", "5", r"\boxed{m - n = 5}").0, 0.0);
}

#[test]
fn an_answer_past_a_limit_is_wrong_with_a_note() {
    let nested = format!("{}1{}", "(".repeat(400), ")".repeat(400));
    for (given, cause) in [
        ("9^{9^{9^9}}", "too many digits"),
        ("(10^{100})!", "too many digits"),
        ("1e999999999", "too many digits"),
        (r"\sum_{j=1}^{9999}\sum_{k=1}^{9999} 1", "too much work"),
        (&nested, "nested too deeply"),
    ] {
        let (value, why) = note(QUESTION, "1", &format!("\\boxed{{{given}}}"));
        assert!(value == 0.0 && why.contains(cause), "{why}");
    }
}

#[test]
fn tolerance_and_text_settings_reach_formulas() {
    let value = |config, reply| {
        let plugin: Answer = serde_json::from_value(config).unwrap();
        plugin.score(&task(r"(1, \pi)"), &Rollout::new(reply)).unwrap().value.unwrap()
    };
    assert_eq!(value(json!({}), "(1, 3.14)"), 0.0);
    assert_eq!(value(json!({"tolerance": 0.001}), "(1, 3.14)"), 1.0);
    assert_eq!(value(json!({"tolerance": 0.001}), "(1, 3.1)"), 0.0);
    assert_eq!(value(json!({"compare": "text"}), "(1, π)"), 1.0);
    assert_eq!(value(json!({"compare": "text"}), "(1.0, π)"), 0.0);
}
