version: 2
program: |-
  # wayline approve: refund
  def plan(first: str = "A7"):
      paid = []
      for order in [first, "B2"]:
          paid.append(refund(order, total(order)))
      return f"Made {len(paid)} refunds."
