version: 1
notes:
- All this comes from one task. Runs with other values would show better what varies.
task: 'Refund order #order.'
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
