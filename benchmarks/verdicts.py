"""How a figure is printed beside its target."""


def report(title, figure, target, is_met):
    print(f"{title:<33} {figure:<62} {target}: {'met' if is_met else 'MISSED'}", flush=True)
