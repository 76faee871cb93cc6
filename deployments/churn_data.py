"""Loads the CDNOW purchases into the table `purchases` of the PostgreSQL database `shop`.

Usage: python churn_data.py FILE, a CSV file with a header and the customer, the day as 1997-01-31,
the number of items and the amount.
"""

import sys

from adbc_driver_postgresql import dbapi
from pyarrow import csv

purchases = csv.read_csv(sys.argv[1]).rename_columns(["customer_id", "day", "quantity", "amount"])
with dbapi.connect("postgresql:///shop") as connection, connection.cursor() as cursor:
    cursor.adbc_ingest("purchases", purchases, mode="create")
    connection.commit()
print(f"Loaded {purchases.num_rows:,} purchases.")
