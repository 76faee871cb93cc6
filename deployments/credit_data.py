"""Writes made-up data for the two credit pipelines into data/credit, beside this file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

CUSTOMERS, LOANS, LATER = 3000, 6000, 600

random = np.random.default_rng(0)
customers = pd.DataFrame(
    {
        "customer": [f"C{number:04}" for number in range(CUSTOMERS)],
        "income": random.lognormal(10.6, 0.45, CUSTOMERS).round(-2),
        "years_in_job": random.geometric(0.15, CUSTOMERS) - 1,
        "region": random.choice(["north", "south", "east", "west"], CUSTOMERS),
    }
)
rows = LOANS + LATER
loans = pd.DataFrame(
    {
        "loan": [f"L{number:05}" for number in range(rows)],
        "customer": random.choice(customers.customer, rows),
        "debt": random.lognormal(9.4, 0.7, rows).round(-1),
        "purpose": random.choice(["car", "home", "study", "other"], rows),
        "late_payments": random.poisson(0.6, rows),
    }
)
both = loans.merge(customers, how="left")
risk = 2.2 * np.minimum(both.debt / both.income, 1.2) + 0.6 * both.late_payments - 3.3
risk += 1.1 * (both.years_in_job < 2) + 1.5 * ((both.purpose == "other") & (both.debt > 15_000))
loans["defaulted"] = np.where(random.random(rows) < 1 / (1 + np.exp(-risk)), "yes", "no")

output_directory = Path(__file__).parent / "data" / "credit"
output_directory.mkdir(parents=True, exist_ok=True)
customers.to_csv(output_directory / "customers.csv", index=False)
loans[:LOANS].to_csv(output_directory / "loans.csv", index=False)
applications = both[LOANS:].drop(columns="customer").to_dict("records")
(output_directory / "applications.json").write_text(json.dumps({"instances": applications}))
loans[LOANS:][["loan", "defaulted"]].to_csv(output_directory / "outcomes.csv", index=False)
print(f"Wrote four files to {output_directory}")
