version: 2
notes:
- All this comes from one task. Runs with other values would show better what varies.
name: refund_order
task: 'Refund order #order.'
tools:
  total: 7001004a
  refund: 7d4187c7
inputs:
  order: text
steps:
- id: E1
  tool: total
  args:
    order: '#order'
- id: E2
  tool: refund
  args:
    order: '#order'
    amount: '#E1'
