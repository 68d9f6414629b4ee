"""The interactive page in headless Chromium."""

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import onnxlens
from pages import edges, enter, figure, find, press, resize, settle, texts
from toys import SAMPLE, model


def test_a_changed_size_gives_the_librarys_figures(show):
    page, sizes = show(onnxlens.report(SAMPLE)), {"batch": 3, "height": 161, "width": 100_003}
    curve = page.find_element(By.CSS_SELECTOR, "#curve polyline").get_attribute("points")
    for name, size in sizes.items():
        enter(page, f"input[name={name}]", size)
    expected = onnxlens.cost(SAMPLE, dims=sizes)
    for quantity in "macs", "memory_traffic_bytes", "peak_activation_bytes", "peak_memory_bytes":
        assert figure(page, quantity) == getattr(expected, quantity)
    assert expected.peak.node in texts(page, "#peak")[0]
    assert page.find_element(By.CSS_SELECTOR, "#curve polyline").get_attribute("points") != curve


def test_providers_and_plans(show):
    page = show(onnxlens.report(SAMPLE))
    assert {"Inputs and outputs", "Formulas"} <= set(texts(page, ".stack h2"))
    page.find_elements(By.CSS_SELECTOR, "#provider-shapes button")[1].click()
    nnapi = page.find_element(By.CSS_SELECTOR, ".provider")
    assert len(nnapi.find_elements(By.CSS_SELECTOR, "rect:not(.cpu)")) == 2
    assert "HardSigmoid: the op is not supported" in nnapi.text
    assert "Plan: fix-shapes, then expand-hard-sigmoid" in nnapi.text


def test_seven_thousand_nodes_are_searched_and_sorted_a_page_at_a_time(show):
    body = " ".join(f"v{n + 1} = Relu(v{n})" for n in range(7000))
    page = show(onnxlens.report(model(f"(float[n] v0) => (v7000) {{ {body} }}"), "nnapi", optimize=False, advice=False))
    assert len(texts(page, "#nodes tbody tr")) == 25
    enter(page, "#search", "V699")
    page.find_elements(By.CSS_SELECTOR, "#nodes th button")[-1].click()
    assert texts(page, "#nodes td:first-child") == [*(f"v{n}" for n in range(6999, 6989, -1)), "v699"]


def test_assumptions_uncounted_nodes_and_hostile_names(show):
    proto = model(
        "(float[seq] x, float[past] c, float[total] m) => (y, z) {s = Shape(x) p = Slice(t, zero, s) a = MatMul(x, p) k = Concat<axis=0>(c, x) z = MatMul(k, m) y = com.example.Odd(a)}",
        t=(512,),
        zero=[0],
    )
    proto.graph.node[2].name = name = "</script><img src=x onerror=alert(1)>/<b>"
    page = show(onnxlens.report(proto))
    assert name in texts(page, "#nodes td")
    assert texts(page, "img, b") == []
    assert any(title.startswith("Uncounted") for title in texts(page, "main > .bad h2"))
    enter(page, "input[name=seq]", 512)
    assert (page.find_element(By.NAME, "total").get_property("value"), figure(page, "macs")) == ("640", 512 + 640)
    enter(page, "input[name=seq]", 513)
    assert "seq is at most 512" in texts(page, "#broken")[0]


def test_an_empty_model_and_a_plain_page(show):
    assert figure(show(onnxlens.report(model("(float[1] x) => (x) {}"))), "macs") == 0
    assert texts(show(onnxlens.cost(SAMPLE)), "h1") == [onnxlens.cost(SAMPLE).title]


def test_without_reference_sizes_the_page_waits_for_the_reader_s(show):
    proto = model("(float[n] x) => (y) {rows = Reshape(x, size) y = MatMul(rows, w)}", size=[-1, 10007], w=(10007, 2))
    page = show(onnxlens.report(proto, advice=False))
    assert texts(page, "[data-quantity=macs]") == []
    enter(page, "input[name=n]", 10007)
    assert figure(page, "macs") == 2 * 10007


def test_the_estimate_follows_the_sizes(show, tmp_path):
    (device := tmp_path / "sheet.toml").write_text("macs_per_second = 1e6\nbytes_per_second = 1e30")
    page = show(onnxlens.report(model("(float[n,10] x) => (y) {y = MatMul(x, w)}", w=(10, 10)), device=device))
    enter(page, "input[name=n]", 25)
    assert texts(page, "[data-quantity=latency] strong") == ["≥ 2.50 ms"]


def encoder(layers=3, last="Relu"):
    """At most 512 rows. Each layer has 16 MACs a row in `query`, and 16 in a product of its own."""
    body = " ".join(f"q{n} = MatMul(v{n}, w) v{n + 1} = MatMul(q{n}, w)" for n in range(layers))
    start = "s = Shape<end=1>(x) p = Slice(t, zero, s) v0 = Add(x, p)"
    proto = model(f"(float[seq,4] x) => (y) {{{start} {body} y = {last}(v{layers})}}", t=(512, 4), w=(4, 4), zero=[0])
    for n in range(layers):
        proto.graph.node[3 + 2 * n].name = f"/layers.{n}/attention/query/MatMul"
        proto.graph.node[4 + 2 * n].name = f"/layers.{n}/attention/MatMul"
    proto.graph.node[-1].name = "/head/last"
    return onnxlens.report(proto, "nnapi", advice=False)


def test_a_size_that_is_refused_leaves_no_figure_and_says_why_beside_its_field(show):
    page = show(encoder())
    page.execute_script("document.getElementById('nodes').scrollIntoView()")
    enter(page, "input[name=seq]", 1024)
    field, message = page.find_element(By.NAME, "seq"), page.find_element(By.ID, "broken")
    assert field.get_attribute("aria-invalid") == "true"
    assert message.text == "No figures: the formulas hold only if seq is at most 512. Try 512."
    assert 0 <= edges(page, message)["top"] < edges(page, field)["bottom"]
    assert set(texts(page, ".live")) == {"No figures for these sizes."}
    enter(page, "input[name=seq]", 512)
    assert figure(page, "macs") == 512 * 3 * 32


@pytest.mark.parametrize("size", [0, 19, 20])
def test_the_page_refuses_the_sizes_that_the_command_does(show, size):
    proto = model("(float[1,1,n] x) => (y) {a = Conv<strides=[5]>(x, k) y = Conv(a, j)}", k=(1, 1, 10), j=(1, 1, 3))
    page = show(onnxlens.report(proto, "nnapi", advice=False))
    enter(page, "input[name=n]", size)
    assert page.find_element(By.ID, "broken").is_displayed() == (size < 10 + 2 * 5)


def test_lower_bounds_keep_their_sign_everywhere(show):
    page = show(encoder(last="com.example.Odd"))
    assert texts(page, "#trail button") == ["the model · ≥ 12.3 K"]
    assert texts(page, ".box.partial") == ["head · ≥ 0"]
    assert all("≥" in mark for mark in texts(page, "#memory text.marker, #curve text.marker"))
    name, _, macs, traffic, *_ = texts(page, "#nodes tbody tr:first-child td")
    assert (name, macs, traffic[0]) == ("/head/last", "uncounted", "≥")


def test_a_guessed_size_does_not_look_like_an_input(show):
    proto = model("(float[n] x) => (y) {i = NonZero(x) f = Cast<to=1>(i) y = MatMul(w, f)}", w=(2, 1))
    page = show(onnxlens.report(proto, "nnapi", advice=False))
    assert ["a guess" in label for label in texts(page, "#sizes label")] == [False, True]
    assert "guessed" in texts(page, "[data-quantity=macs]")[0]
    assert "guessed" not in texts(page, "[data-quantity=parameters]")[0]


def test_modules_fold_and_open_and_show_their_own_nodes(show):
    page = show(encoder(30))
    assert texts(page, ".box") == [
        "layers.0 … layers.29 ×30/attention · 123 K",
        "query · 61.4 K",
        "MatMul (30 nodes) · 61.4 K",
    ]
    press(page, "button.box", "query")
    assert texts(page, "#nodes-title") == ["Nodes in layers.0 … layers.29 ×30/attention/query"]
    assert "25 of 30 nodes" in texts(page, "#nodes p")[0]
    assert page.switch_to.active_element.text.startswith("query")
    press(page, "#trail button", "↑")
    assert "25 of 60 nodes" in texts(page, "#nodes p")[0]
    press(page, "#module-folding button", "Each layer")
    assert len(page.find_elements(By.CSS_SELECTOR, ".box")) == 30


def test_a_phone_has_room_for_the_page(show):
    inputs = ", ".join(f"float[size_number_{n}] x{n}" for n in range(18))
    proto = model(f"({inputs}) => (y) {{y = Concat<axis=0>({', '.join(f'x{n}' for n in range(18))})}}")
    page = show(onnxlens.report(proto, "nnapi", advice=False), width=390)
    assert edges(page, page.find_element(By.ID, "size-bar"))["height"] < 60
    press(page, "#size-summary")
    assert edges(page, page.find_element(By.ID, "size-bar"))["height"] < 800 / 2
    assert edges(page, find(page, "#nodes td"))["width"] > 200
    assert page.execute_script("return document.documentElement.scrollWidth") <= 390
    proto.graph.node[0].op_type = "AnOpWithAVeryLongNameThatNobodyHasEverHeardOf"
    page = show(onnxlens.diff(SAMPLE, proto), width=390)
    assert edges(page, find(page, "th", "Change"))["right"] < 390


def test_charts_are_drawn_again_when_the_window_narrows(show):
    page = show(encoder())
    resize(page, 390)
    settle(page)
    assert int(find(page, "#memory svg").get_dom_attribute("viewBox").split()[2]) < 390


def test_focus_is_kept_and_stays_clear_of_the_bar(show):
    page = show(encoder(30))
    for selector, label in ("#curve-measure button", "Peak"), ("#nodes p button", "Show"), ("#nodes th button", "Op"):
        press(page, selector, label)
        assert page.switch_to.active_element.text.startswith(label)
    page.execute_script("scrollBy(0, arguments[0].getBoundingClientRect().top - 5)", page.switch_to.active_element)
    page.switch_to.active_element.send_keys(Keys.TAB)
    settle(page)
    assert edges(page, page.switch_to.active_element)["top"] >= edges(page, find(page, "#size-bar"))["bottom"]


def test_reasons_and_exact_values_need_no_pointer(show):
    page = show(encoder())
    press(page, ".provider summary", "Each stretch")
    assert any(line.startswith("On the CPU") and "not supported" in line for line in texts(page, ".provider li"))
    page.find_element(By.ID, "exact").send_keys(Keys.SPACE)
    assert "2,048" in texts(page, "#nodes tbody tr")[0]


def test_sizes_are_kept_in_the_address(show):
    page = show(encoder())
    enter(page, "input[name=seq]", 7)
    assert page.current_url.endswith("#seq=7")
    page.refresh()
    assert figure(page, "macs") == 7 * 3 * 32


def test_the_three_counts_of_nodes_are_explained(show):
    proto = model("(float[2] x) => (y) {c = Constant<value=float {2}>() i = Identity(x) y = Mul(i, c)}")
    (text,) = texts(show(onnxlens.report(proto, "nnapi")), "#node-counts")
    assert "has 3 nodes, and this table 2" in text
    assert "offered 1 node" in text


def test_cut_lists_open_and_commands_are_copied(show):
    inputs = ", ".join(f"float[{n + 1}] x{n}" for n in range(7))
    page = show(onnxlens.cost(model(f"({inputs}) => (y) {{y = Relu(x0)}}")))
    press(page, "td summary", "and 2 more")
    assert texts(page, "td li") == ["x5 float32 [6]", "x6 float32 [7]"]
    page = show(onnxlens.advise(SAMPLE, "nnapi"))
    page.execute_script("navigator.clipboard.writeText = async (text) => { window.copied = text; }")
    press(page, "button.copy")
    assert page.execute_script("return copied").startswith("onnxlens transform fix-shapes")


def test_search_reaches_beyond_the_open_module(show):
    page = show(encoder())
    press(page, "button.box", "query")
    enter(page, "#search", "head")
    assert texts(page, "#nodes td:first-child") == ["/head/last"]
    assert texts(page, "#nodes-title") == ["Nodes in the whole model"]


@pytest.mark.parametrize(("box", "way_out"), [("layers", "↑"), ("query", "←")])
def test_one_click_in_is_one_click_out(show, box, way_out):
    page = show(encoder())
    press(page, "button.box", box)
    press(page, "#trail button", way_out)
    assert texts(page, "#nodes-title") == ["Nodes"]


def test_the_last_row_of_a_breakdown_opens(show):
    proto = model("(float[1,2] x) => (y) {a = MatMul(x, v) b = MatMul(a, w) y = Relu(b)}", v=(2, 3), w=(3, 5))
    page = show(onnxlens.cost(proto, by="node", top=1))
    press(page, "td summary", "(2 more)")
    assert texts(page, "td li") == [f"a: {2 * 3} MACs", "y: 0 MACs"]


@pytest.mark.parametrize("command", [onnxlens.cost, onnxlens.partition, onnxlens.report])
def test_a_phone_hides_no_column_and_breaks_no_number(show, command):
    page = show(command(SAMPLE, dims={"batch": 64, "height": 2048, "width": 2048}), width=390)
    page.execute_script("document.querySelectorAll('main > details').forEach((each) => { each.open = true; })")
    page.find_element(By.ID, "exact").send_keys(Keys.SPACE)
    settle(page)
    hiding = "return [...document.querySelectorAll('html, .scroll')].filter((e) => e.scrollWidth > e.clientWidth)"
    assert page.execute_script(hiding) == []
    broken = """return [...document.querySelectorAll('.exact, .figures small')].filter((each) => {
        const range = new Range();
        range.selectNodeContents(each);
        return range.getClientRects().length > 1;
    })"""
    assert page.execute_script(broken) == []


def in_modules(*names):
    """A chain of products, each in the module of that name."""
    proto = model(
        f"(float[n,8] v0) => (v{len(names)}) {{ {' '.join(f'v{n + 1} = MatMul(v{n}, w)' for n in range(len(names)))} }}",
        w=(8, 8),
    )
    for node, name in zip(proto.graph.node, names, strict=True):
        node.name = f"/{name}/MatMul"
    return proto


def test_back_leaves_the_module_and_keeps_the_sizes(show):
    page = show(onnxlens.report(in_modules("encoder/a", "encoder/b", "head"), advice=False))
    press(page, "#modules button", "encoder")
    enter(page, "input[name=n]", 5)
    assert texts(page, "#nodes-title") == ["Nodes in encoder"]
    page.back()
    settle(page)
    assert texts(page, "#nodes-title") == ["Nodes"]
    assert figure(page, "macs") == 3 * 5 * 8 * 8
    page.forward()
    settle(page)
    assert texts(page, "#nodes-title") == ["Nodes in encoder"]


def test_layers_with_gaps_between_them_are_no_range(show):
    page = show(onnxlens.report(in_modules("model.2", "model.4", "model.5", "model.21", "head"), advice=False))
    assert texts(page, "#modules .box")[0].startswith("model.{2, 4–5, 21} ×4")


def test_a_module_that_rests_on_a_guess_is_marked(show):
    proto = model(
        """(float[300,8] x, bool[300] keep) => (y) { a = MatMul(x, w) k = Compress<axis=0>(a, keep) y = MatMul(k, w) }""",
        w=(8, 8),
    )
    proto.graph.node[0].name, proto.graph.node[2].name = "/encoder/MatMul", "/decoder/MatMul"
    page = show(onnxlens.report(proto, advice=False))
    assert ["≈" in text for text in texts(page, "#modules button.box")] == [False, True]


def test_the_reason_with_most_macs_comes_first(show):
    nodes = "a = Erf(x) b = Erf(a) c = Erf(b) y = Conv(c, w)"
    proto = model(f"(float[1,2,8] x) => (y) {{ {nodes} }}", w=(2, 2, 1))
    page = show(onnxlens.report(proto, "nnapi", advice=False))
    first = texts(page, ".provider li")[0]
    assert first.startswith("1 × Conv")
    assert first.endswith("(100% of MACs)")


def test_a_plan_that_ends_in_no_has_nothing_to_copy(show):
    nodes = " ".join(f"r{n} = Relu(v{n}) v{n + 1} = Erf(r{n})" for n in range(4))
    report = onnxlens.report(model(f"(float[n,4] v0) => (v4) {{ {nodes} }}"), "nnapi")
    assert report.advice[0].steps
    page = show(report)
    assert page.find_elements(By.CSS_SELECTOR, ".commands") == []
    assert texts(page, "#conclusion") == ["No provider is worth trying, and no plan changes that."]
