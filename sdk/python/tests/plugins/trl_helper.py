def extract(text):
    return text.removeprefix("<answer>").removesuffix("</answer>")
